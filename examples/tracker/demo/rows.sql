INSERT INTO tenants (name) VALUES ('Bakery'), ('Library');
INSERT INTO users (tenant_id, name) VALUES (1, 'dev'), (1, 'support'), (2, 'admin');
INSERT INTO projects (tenant_id, name) VALUES (1, 'Web'), (1, 'Till'), (2, 'Loans');
INSERT INTO issues (tenant_id, project_id, title, assignee_id) VALUES
  (1, 1, 'Login fails', 1),
  (1, 2, 'Slow receipts', 2),
  (2, 3, 'Slow reminders', 3);
INSERT INTO comments (tenant_id, issue_id, author_id, body) VALUES
  (1, 1, 2, 'Seen twice'),
  (1, 2, 1, 'On it'),
  (2, 3, 3, 'Since May');

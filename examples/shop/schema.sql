CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, cents INTEGER NOT NULL);
CREATE TABLE reviews (product INTEGER NOT NULL REFERENCES products, stars INTEGER NOT NULL);

INSERT INTO products VALUES (1, 'Green tea', 400), (2, 'Black tea', 350), (3, 'Cocoa', 500);
INSERT INTO reviews VALUES (1, 5), (1, 4), (2, 3);

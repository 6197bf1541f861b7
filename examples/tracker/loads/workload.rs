//! The rows that the workload starts with, and how it chooses among them.

use std::fmt::Write;

use fastrand::Rng;

/// These are for each tenant.
const USERS: usize = 10;
const PROJECTS: usize = 3;
const ISSUES: usize = 60;

const WORDS: [&str; 20] = [
    "login", "slow", "crash", "export", "email", "search", "upload", "invoice", "mobile", "layout",
    "timeout", "report", "import", "password", "filter", "button", "sync", "font", "backup",
    "chart",
];

pub struct Workload {
    tenants: Vec<Tenant>,
    random: Rng,
}

/// What a tenant has in the database now.
pub struct Tenant {
    pub id: i64,
    pub users: Vec<i64>,
    pub projects: Vec<i64>,
    /// The newest comes first.
    pub issues: Vec<Issue>,
}

#[derive(Clone, Copy)]
pub struct Issue {
    pub id: i64,
    pub project: i64,
    pub assignee: Option<i64>,
    pub is_open: bool,
}

impl Workload {
    pub fn new(tenants: usize, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let tenants = (0..tenants).map(|index| Tenant::new(index, &mut random));
        Self {
            tenants: tenants.collect(),
            random,
        }
    }

    /// A script that inserts the first rows, in the order of their ids.
    pub fn rows(&mut self) -> String {
        let mut sql = String::from("BEGIN;\n");
        let mut insert = |table: &str, values: String| {
            writeln!(sql, "INSERT INTO {table} VALUES (DEFAULT, {values});").unwrap();
        };
        for tenant in &self.tenants {
            let id = tenant.id;
            insert("tenants", format!("'tenant {id}'"));
            for user in &tenant.users {
                insert("users", format!("{id}, 'user {user}'"));
            }
            for project in &tenant.projects {
                insert("projects", format!("{id}, 'project {project}'"));
            }
            for issue in tenant.issues.iter().rev() {
                let title = text(&mut self.random);
                let assignee = issue.assignee.map_or("NULL".into(), |id| id.to_string());
                let Issue {
                    project, is_open, ..
                } = issue;
                insert(
                    "issues",
                    format!("{id}, {project}, '{title}', {assignee}, {is_open}"),
                );
                for _ in 0..self.random.u32(..=4) {
                    let author = tenant.any_user(&mut self.random);
                    let body = text(&mut self.random);
                    insert(
                        "comments",
                        format!("{id}, {}, {author}, '{body}'", issue.id),
                    );
                }
            }
        }
        sql + "COMMIT;"
    }

    pub fn pick_tenant(&mut self) -> (&mut Tenant, &mut Rng) {
        let index = skewed(self.tenants.len(), &mut self.random);
        (&mut self.tenants[index], &mut self.random)
    }
}

impl Tenant {
    fn new(index: usize, random: &mut Rng) -> Self {
        let ids = |count: usize| (1..=count).map(move |n| (index * count + n) as i64);
        let mut tenant = Self {
            id: index as i64 + 1,
            users: ids(USERS).collect(),
            projects: ids(PROJECTS).collect(),
            issues: Vec::new(),
        };
        for id in ids(ISSUES).rev() {
            let user = tenant.any_user(random);
            tenant.issues.push(Issue {
                id,
                project: tenant.any_project(random),
                assignee: (random.u32(..100) < 70).then_some(user),
                is_open: random.u32(..100) < 70,
            });
        }
        tenant
    }

    pub fn any_user(&self, random: &mut Rng) -> i64 {
        self.users[random.usize(..self.users.len())]
    }

    pub fn any_project(&self, random: &mut Rng) -> i64 {
        self.projects[random.usize(..self.projects.len())]
    }

    /// A position in `issues`. Newer issues get more attention.
    pub fn any_issue(&self, random: &mut Rng) -> usize {
        skewed(self.issues.len(), random)
    }
}

pub fn word(random: &mut Rng) -> &'static str {
    WORDS[skewed(WORDS.len(), random)]
}

pub fn text(random: &mut Rng) -> String {
    [word(random), word(random), word(random)].join(" ")
}

/// An index below `len`. The chance of the nth is close to proportional to 1/n, as in Zipf's law.
fn skewed(len: usize, random: &mut Rng) -> usize {
    let rank = (len as f64 + 1.0).powf(random.f64()) as usize;
    rank.min(len) - 1
}

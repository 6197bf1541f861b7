//! The workload's writes, with the tables that each changes and the tags that it would need.

use anyhow::Result;
use cache_postgres::Db;
use fastrand::Rng;

use super::workload::{Issue, Tenant, text};
use crate::service::writes;

pub struct Written {
    pub tables: &'static [&'static str],
    /// What a careful developer would invalidate, who knows the issue's old row.
    pub tags: Vec<String>,
}

/// Makes one write, and keeps `tenant` up to date.
pub async fn any(db: &Db, tenant: &mut Tenant, random: &mut Rng) -> Result<Written> {
    let position = tenant.any_issue(random);
    let issue = tenant.issues[position];
    let user = tenant.any_user(random);
    let project = tenant.any_project(random);
    let text = text(random);

    let titles = format!("titles:{}", tenant.id);
    let comments = format!("comments:{}", issue.id);
    let open_count = format!("open_count:{}", issue.project);
    let (tables, tags): (&[&str], _) = match random.u32(..100) {
        0..40 => {
            writes::comment(db, tenant.id, issue.id, user, &text).await?;
            (&["comments"], vec![comments])
        }
        40..55 => {
            let new = Issue {
                id: writes::open_issue(db, tenant.id, project, &text).await?,
                project,
                assignee: None,
                is_open: true,
            };
            tenant.issues.insert(0, new);
            let more = vec![titles, format!("open_count:{project}")];
            (&["issues"], [showing(new), more].concat())
        }
        55..70 => {
            writes::set_open(db, tenant.id, issue.id, user, !issue.is_open).await?;
            tenant.issues[position].is_open = !issue.is_open;
            let changed = tenant.issues[position];
            let tags = [showing(issue), showing(changed), vec![comments, open_count]];
            (&["issues", "comments"], tags.concat())
        }
        70..85 => {
            writes::assign(db, tenant.id, issue.id, user).await?;
            tenant.issues[position].assignee = Some(user);
            let changed = tenant.issues[position];
            (&["issues"], [showing(issue), showing(changed)].concat())
        }
        85..93 => {
            writes::retitle(db, tenant.id, issue.id, &text).await?;
            (&["issues"], [showing(issue), vec![titles]].concat())
        }
        93..95 => {
            writes::delete_issue(db, tenant.id, issue.id).await?;
            tenant.issues.remove(position);
            let more = vec![titles, comments, open_count];
            (&["issues", "comments"], [showing(issue), more].concat())
        }
        95..97 => {
            let new = writes::add_user(db, tenant.id, &text).await?;
            tenant.users.push(new);
            (&["users"], Vec::new())
        }
        97..99 => {
            writes::rename_user(db, tenant.id, user, &text).await?;
            (&["users"], vec![format!("user_names:{}", tenant.id)])
        }
        _ => {
            writes::rename_project(db, tenant.id, project, &text).await?;
            (&["projects"], vec![format!("project_names:{}", tenant.id)])
        }
    };
    Ok(Written { tables, tags })
}

/// The tags of an issue and of the lists that it is in.
fn showing(issue: Issue) -> Vec<String> {
    let mut tags = vec![format!("issue:{}", issue.id)];
    if issue.is_open {
        tags.push(format!("open_issues:{}", issue.project));
        if let Some(user) = issue.assignee {
            tags.push(format!("assigned_to:{user}"));
        }
    }
    tags
}

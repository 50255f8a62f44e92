//! The commands and flags of `culex ctl users`.

use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Subcommand)]
pub(in crate::cli::ctl) enum UsersCommand {
    /// List users
    List {
        /// Only those with this in their name, client id or description
        #[arg(short, long, value_name = "TEXT")]
        search: Option<String>,
        /// Only those in this group
        #[arg(long)]
        group: Option<String>,
        /// Only those with this role of their own
        #[arg(long)]
        role: Option<String>,
    },
    /// Show all that is known of one user
    Show {
        /// The user name
        name: String,
    },
    /// Add a device or a back end, and print its password once
    Add {
        /// The user name
        name: String,
        /// A backend may also share subscriptions, and a reader is one that cannot publish. A plain
        /// user has only the roles and groups that it is given
        #[arg(long, default_value = "device")]
        #[arg(value_parser = ["device", "backend", "reader", "plain"])]
        kind: String,
        /// The only topics that it may use, with %u for its name. By default a device has
        /// `devices/%u/#`, and a backend or a reader `devices/#`
        #[arg(short, long, value_name = "FILTER")]
        topic: Option<String>,
        /// The only client id that it may have
        #[arg(short = 'i', long, value_name = "ID")]
        client_id: Option<String>,
        /// A note for yourself
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// Put it in this group
        #[arg(long)]
        group: Vec<String>,
        /// Give it this role
        #[arg(long)]
        role: Vec<String>,
    },
    /// Add all the users in a CSV file or none, and print their new passwords as CSV
    Import {
        /// The file, or - for standard input. It needs the column username, and may have password,
        /// kind, topic, client_id, description, groups and roles
        file: PathBuf,
    },
    /// Give a user a new password, and print it once
    Rotate {
        /// The user name
        name: String,
        /// How long the present password still works, as in 24h. With 0, the user is disconnected
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        overlap: Duration,
        /// Which password still works, if an earlier overlap has not ended
        #[arg(long, value_parser = ["old", "current"])]
        keep: Option<String>,
    },
    /// Disconnect users, and shut them out until they are enabled
    Disable(Names),
    /// Let users in again
    Enable(Names),
    /// Disconnect users, and forget them
    Delete(Names),
    /// Give a user roles or groups. It is disconnected, to subscribe anew
    Grant(Membership),
    /// Take roles or groups from a user. It is disconnected, to subscribe anew
    Withdraw(Membership),
    /// List the groups of users
    Groups,
    /// Make a group
    AddGroup {
        /// The group's name
        name: String,
        /// Give its members this role
        #[arg(long)]
        role: Vec<String>,
    },
    /// Delete a group, and disconnect its members
    DeleteGroup {
        /// The group's name
        name: String,
    },
    /// List the roles, with their rules
    Roles,
    /// Make a role
    AddRole {
        /// The role's name
        name: String,
        /// Allow publishing to these topics
        #[arg(long, value_name = "FILTER")]
        publish: Vec<String>,
        /// Allow subscribing to these topics, and receiving from them
        #[arg(long, value_name = "FILTER")]
        subscribe: Vec<String>,
    },
    /// Delete a role, and disconnect those who have it
    DeleteRole {
        /// The role's name
        name: String,
    },
    /// Carry out commands of Mosquitto's dynamic security, all or none, and print the responses
    Run {
        /// A JSON file as in {"commands": [...]}, or - for standard input
        file: PathBuf,
    },
}

#[derive(clap::Args)]
pub(in crate::cli::ctl) struct Names {
    /// The user names
    #[arg(required = true, value_name = "NAME")]
    pub(super) names: Vec<String>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub(in crate::cli::ctl) struct Membership {
    /// The user name
    pub(super) name: String,
    /// A role
    #[arg(long, group = "what")]
    pub(super) role: Vec<String>,
    /// A group
    #[arg(long, group = "what")]
    pub(super) group: Vec<String>,
}

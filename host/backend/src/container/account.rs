//! Who work is in a container.

use super::image::Contents;

/// The user that work runs as in a container, with the account files that name that user.
pub struct Account {
    /// The user's number.
    pub uid: u32,
    /// The number of the user's group.
    pub gid: u32,
    /// The user's name in the container.
    pub name: String,
    /// The image's files, with a line for this account.
    pub passwd: String,
    /// The text of the cell's `/etc/group`.
    pub group: String,
}

impl Account {
    /// The image's name for the uid is kept, but the home folder is the cell's.
    pub fn new(image: &Contents, (uid, gid): (u32, u32), home: &str) -> Self {
        let name = name_of(&image.passwd, uid).unwrap_or("hotcell").to_owned();
        let others = image.passwd.lines().filter(|line| id_of(line) != Some(uid));
        let home = if home.contains([':', '\n']) { "/" } else { home };
        let own = format!("{name}:x:{uid}:{gid}::{home}:/bin/sh");
        let own_group = name_of(&image.group, gid).is_none().then(|| format!("hotcell:x:{gid}:"));
        let passwd = others.chain([own.as_str(), ""]).collect::<Vec<_>>().join("\n");
        let group = image
            .group
            .lines()
            .chain(own_group.as_deref())
            .chain([""])
            .collect::<Vec<_>>()
            .join("\n");
        Self { uid, gid, name, passwd, group }
    }
}

fn id_of(line: &str) -> Option<u32> {
    line.split(':').nth(2)?.parse().ok()
}

fn name_of(table: &str, id: u32) -> Option<&str> {
    table.lines().find(|line| id_of(line) == Some(id))?.split(':').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_images_accounts_stay_and_ours_has_the_cells_home() {
        let passwd = "root:x:0:0::/root:/bin/bash\nnode:x:1000:1000::/home/node:/bin/sh".to_owned();
        let image =
            Contents { has_hands: false, protocol: None, passwd, group: "root:x:0:".into() };
        let known = Account::new(&image, (1000, 0), "/home/me");
        assert_eq!(known.passwd, "root:x:0:0::/root:/bin/bash\nnode:x:1000:0::/home/me:/bin/sh\n");
        assert_eq!(known.group, "root:x:0:\n");
        let unknown = Account::new(&image, (7, 8), "/home/a:b");
        assert!(unknown.passwd.ends_with("/bin/sh\nhotcell:x:7:8::/:/bin/sh\n"));
        assert_eq!(unknown.group, "root:x:0:\nhotcell:x:8:\n");
    }
}

//! How much memory the process may use.

use std::fs::read_to_string;
use std::path::Path;

/// The machine's, or less if a control group says so. It is known only on Linux.
pub fn limit() -> Option<u64> {
    limit_under(Path::new("/"))
}

fn limit_under(top: &Path) -> Option<u64> {
    let machine = read_to_string(top.join("proc/meminfo")).ok()?;
    let kib: u64 = machine.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    let groups = read_to_string(top.join("proc/self/cgroup")).unwrap_or_default();
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, files): (_, &[_]) = match controllers {
            "" => ("sys/fs/cgroup", &["memory.max", "memory.high"]),
            "memory" => ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"]),
            _ => return None,
        };
        // Each group above it limits it too, and a container may be shown only its own, at the top.
        let above = Path::new(group.trim_start_matches('/')).ancestors();
        let files =
            above.flat_map(|it| files.iter().map(move |file| top.join(mount).join(it).join(file)));
        files.filter_map(|file| read_to_string(file).ok()?.trim().parse::<u64>().ok()).min()
    });
    limits.chain([kib << 10]).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_of_the_machine_and_its_groups_counts() {
        for (groups, file, text, expected) in [
            ("0::/a/b", "a/b/memory.max", "max", 8192),
            ("0::/a/b", "a/b/memory.high", "100", 100),
            ("0::/a/b", "a/memory.max", "200\n", 200),
            ("0::/", "memory.max", "99999", 8192),
            ("5:cpu:/x\n4:memory:/docker/1\n0::/", "memory/memory.limit_in_bytes", "300", 300),
        ] {
            let top = tempfile::tempdir().unwrap();
            assert_eq!(limit_under(top.path()), None);
            let file = format!("sys/fs/cgroup/{file}");
            for (name, text) in
                [("proc/meminfo", "MemTotal:  8 kB\n"), ("proc/self/cgroup", groups), (&file, text)]
            {
                let path = top.path().join(name);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
            }
            assert_eq!(limit_under(top.path()), Some(expected), "{groups}: {file}");
        }
    }
}

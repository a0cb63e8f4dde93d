//! Files and folders that someone removes, with no signal, while logd writes to them.

use crate::relp::Client;
use crate::support::*;
use std::fs;
use tempfile::TempDir;

#[test]
fn acknowledged_record_is_in_a_file_that_has_a_name() {
    let removals: [fn(&std::path::Path); 3] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::remove_dir_all(file.ancestors().nth(2).unwrap()).unwrap(),
        |file| {
            fs::write(file.with_extension("new"), "").unwrap();
            fs::rename(file.with_extension("new"), file).unwrap();
        },
    ];
    for output in ["--output=logs/web1/all.jsonl", "--output-template=logs/{host}/all.jsonl"] {
        let dir = TempDir::new().unwrap();
        let file = dir.path().join("logs/web1/all.jsonl");
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let server = Server::spawn(dir, &mut logd(&["--relp", "0", output]));
        let mut client = Client::connect(server.address_of("relp"));
        for (number, remove) in (2..).zip(removals.iter().cycle().take(4)) {
            client.send("syslog", &format!("<14>1 - web1 - - - - {number}"));
            client.expect_ack(number);
            assert_eq!(messages(&records(&file)), [number.to_string()]);
            remove(&file);
        }
        server.says("has been deleted");
    }
}

#[test]
fn deleted_file_behind_standard_output_ends_the_server_with_nothing_acknowledged() {
    let dir = TempDir::new().unwrap();
    let file = fs::File::create(dir.path().join("out")).unwrap();
    let mut server = Server::spawn(dir, logd(&["--relp", "0"]).stdout(file));
    let mut client = Client::connect(server.address_of("relp"));
    fs::remove_file(server.path()).unwrap();
    client.send("syslog", "<14>nowhere to go");
    server.says("its file has been deleted");
    assert_eq!(server.exit_status().code(), Some(1));
    assert!(!client.rest().contains("200"));
}

#[test]
fn file_that_never_had_a_name_can_capture_standard_output() {
    let mut file = tempfile::tempfile().unwrap();
    let mut server =
        Server::spawn(TempDir::new().unwrap(), logd(&[]).stdout(file.try_clone().unwrap()));
    server.send_udp("<14>captured");
    server.terminate();
    std::io::Seek::rewind(&mut file).unwrap();
    assert!(std::io::read_to_string(file).unwrap().contains("captured"));
}

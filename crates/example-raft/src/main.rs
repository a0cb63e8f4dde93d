//! The store as a program: a node, or a client.

use example_raft::{Client, Settings, run_node};
use lapio::time::timeout;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

const USAGE: &str = "usage: example-raft ADDRESS,ADDRESS,ADDRESS node NUMBER FOLDER
       example-raft ADDRESS,ADDRESS,ADDRESS put KEY VALUE
       example-raft ADDRESS,ADDRESS,ADDRESS get KEY";
const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> ExitCode {
    let arguments = Vec::from_iter(env::args().skip(1));
    match lapio::run(obey(&Vec::from_iter(arguments.iter().map(String::as_str)))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn obey(arguments: &[&str]) -> io::Result<()> {
    let (addresses, command) = arguments.split_first().ok_or(io::Error::other(USAGE))?;
    let addresses = Vec::from_iter(addresses.split(',').map(|address| address.trim().to_owned()));
    let mut client = Client::new(&addresses);
    let no_leader = |_| io::Error::other(format!("no leader has answered in {PATIENCE:?}"));
    match *command {
        ["node", id, folder] => {
            let last = addresses.len() as u64 - 1;
            let id = id.parse().ok().filter(|&id| id <= last);
            let id = id.ok_or(io::Error::other(format!("a node's number is from 0 to {last}")))?;
            let (listen, folder) = (addresses[id as usize].clone(), folder.into());
            run_node(Settings { addresses, id, listen, folder, snapshot_every: 1000, syncs: true })
                .await
        }
        ["put", key, value] => {
            timeout(PATIENCE, client.put(key, value)).await.map_err(no_leader)?
        }
        ["get", key] => {
            let value = timeout(PATIENCE, client.get(key)).await.map_err(no_leader)??;
            println!("{}", value.ok_or(io::Error::other(format!("there is no key {key:?}")))?);
            Ok(())
        }
        _ => Err(io::Error::other(USAGE)),
    }
}

//! What lapio costs where the kernel costs little: `op-cost-lapio spawn|timeout|read SECONDS`.
use lapio::time::timeout;
use tools::{BLOCK, HOUR, PendingOnce, argument, check_first_block, seconds_argument, time};

fn main() -> std::io::Result<()> {
    let span = seconds_argument(2);
    let timed = async move {
        match argument::<String>(1).as_str() {
            "spawn" => time!(span, lapio::spawn(async {}).await.unwrap()),
            "timeout" => time!(span, timeout(HOUR, PendingOnce::default()).await?),
            "read" => {
                let file = lapio::fs::File::open(std::env::current_exe()?).await?;
                time!(span, file.read_at(0, BLOCK).await?);
                check_first_block(&file.read_at(0, BLOCK).await?);
            }
            other => panic!("no operation is named {other}"),
        }
        std::io::Result::Ok(())
    };
    // In a task, as the peers are.
    lapio::run(async { lapio::spawn(timed).await? })
}

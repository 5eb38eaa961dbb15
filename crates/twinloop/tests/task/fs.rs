//! Files and the log, as futures.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::task::{Context, Waker};

use tempfile::tempdir;
use twinloop::task::fs::{self, Buffer, File, Metadata};
use twinloop::{Builder, EngineKind, task};
use twinloop_testkit::{Pattern, on_each_engine};

on_each_engine!(a_file_is_replaced_and_read_back, a_dropped_write_still_ends_before_the_loop_does);

fn run<T: 'static>(engine: EngineKind, test: impl Future<Output = io::Result<T>> + 'static) -> T {
    task::block_on_with(Builder::new().engine(engine), test).unwrap().unwrap()
}

fn a_file_is_replaced_and_read_back(engine: EngineKind) {
    let top = tempdir().unwrap();
    let folder = top.path().join("data");
    run(engine, async move {
        let (draft, path) = (folder.join("draft"), folder.join("file"));
        fs::create_folder(&folder).await?;
        fs::write(&path, "old").await?;
        let file = File::create(&draft).await?;
        file.allocate(100).await?;
        file.write_at(0, "hello").await?;
        file.write_durably_at(5, " world").await?;
        file.truncate(11).await?;
        file.sync().await?;
        fs::rename(&draft, &path).await?;
        fs::sync_folder(&folder).await?;

        assert_eq!(fs::list(&folder).await?, ["file"]);
        assert_eq!(fs::metadata(&path).await?, Metadata::File(11));
        assert_eq!(fs::read(&path).await?, b"hello world");
        assert_eq!(*file.read_at(6, Buffer::zeroed(100)).await?, *b"world");
        assert_eq!(fs::read("/proc/version").await?, std::fs::read("/proc/version")?);
        for len in [0, 1, (16 << 10) - 1, 16 << 10, 3 << 20] {
            let contents = Pattern::new(0).next_bytes(len);
            fs::write(&path, contents.clone()).await?;
            assert!(fs::read(&path).await? == contents, "at {len} bytes");
        }
        fs::remove(&path).await?;
        let error = fs::read(&path).await.unwrap_err();
        assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("data/file"));
        Ok(())
    });
}

fn a_dropped_write_still_ends_before_the_loop_does(engine: EngineKind) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("file");
    let path = run(engine, async move {
        let file = File::create(&path).await?;
        let write = pin!(file.write_durably_at(0, vec![7; 4 << 20]));
        assert!(write.poll(&mut Context::from_waker(Waker::noop())).is_pending());
        Ok(path)
    });
    assert!(std::fs::read(path).unwrap() == vec![7; 4 << 20]);
}

#[cfg(all(feature = "log", feature = "sim"))]
#[test]
fn tasks_share_a_log_that_outlasts_a_power_cut() {
    use twinloop::log::LogOptions;
    use twinloop::task::{JoinSet, Log};

    twinloop::sim::check(10, |sim| {
        let written = sim.block_on("first", async {
            let log =
                Log::open("log", LogOptions::new().high_watermark(500), |_, _| Ok(())).await?;
            let mut writers = JoinSet::new();
            for (byte, log) in (0..20).zip(std::iter::repeat(log.clone())) {
                writers.spawn(async move {
                    let position = log.append([byte; 100]).await.unwrap();
                    assert!(log.stats().unsynced < 700);
                    log.durable(position).await.unwrap();
                    assert!(log.is_durable(position));
                    (position, byte)
                });
            }
            let mut written = writers.join_all().await;
            written.sort();
            assert!(log.stats().syncs <= 5);
            log.drop_before(written[2].0).await?;
            log.cut_from(written[15].0).await?;
            io::Result::Ok(written[2..15].to_vec())
        });
        // Only what is durable goes to the second host's disk.
        for name in sim.disk("first").list("log") {
            let path = std::path::Path::new("log").join(name);
            if let Some(bytes) = sim.disk("first").read_durable(&path) {
                sim.disk("second").write(path, bytes).unwrap();
            }
        }
        let read = sim.block_on("second", async {
            let log = Log::open("log", LogOptions::new(), |_, _| Ok(())).await?;
            log.read(log.first(), usize::MAX).await
        });
        let read = Vec::from_iter(read.unwrap().iter().map(|(at, record)| (at, record[0])));
        assert_eq!(read, written.unwrap());
    });
}

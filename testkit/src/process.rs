use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::Pid;
pub use rustix::process::Signal;
use twinloop_engine::{Address, EngineKind};

use crate::eventually;

/// Runs the rest of the calling test in a process of its own, for a test that measures or limits
/// the whole process. Call it first, on the test's own thread.
pub fn isolated(body: impl FnOnce()) {
    const MARK: &str = "TWINLOOP_ISOLATED_TEST";

    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    if env::var_os(MARK).is_some() {
        // The harness's main thread allocates as it starts a test, and may be late in doing so.
        eventually("the harness waits for the test", || {
            fs::read_to_string("/proc/self/status").unwrap().contains("State:\tS")
        });
        return body();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args([&test, "--exact", "--nocapture"]).env(MARK, "1").output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    let text = String::from_utf8_lossy(&text);
    assert!(output.status.success() && text.contains(" 1 passed"), "{}\n{text}", output.status);
}

/// A command for one of the examples, which `cargo test` has built beside the test.
pub fn example(name: &str) -> Command {
    let test = env::current_exe().unwrap();
    let path = test.ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "build the example {name} first, or test its whole package");
    Command::new(path)
}

/// A server that the test has started. Dropping it kills it.
#[derive(Debug)]
pub struct Program {
    child: Child,
    stdout: BufReader<ChildStdout>,
    /// Where it listens.
    pub address: Address,
    /// The engine that it said it uses.
    pub engine: String,
}

impl Program {
    /// Starts a program on a free loopback port and this engine, and waits until it listens.
    #[track_caller]
    pub fn serve(command: &mut Command, engine: EngineKind) -> Self {
        let engine = engine.to_string();
        let program = Self::start(command.args(["--listen", "127.0.0.1:0", "--engine", &engine]));
        assert_eq!(program.engine, engine);
        program
    }

    /// Starts a program as given, and waits until it listens.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let address = Address::Unix("".into());
        let mut program = Self { child, stdout, address, engine: String::new() };
        program.address = program.next_address();
        program
    }

    /// Reads one more `listening on` line.
    #[track_caller]
    pub fn next_address(&mut self) -> Address {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        let fields = line.strip_prefix("listening on ").and_then(|rest| rest.strip_suffix(")\n"));
        let Some((address, engine)) = fields.and_then(|rest| rest.split_once(" (engine: ")) else {
            panic!("expected a listening line, got {line:?}");
        };
        self.engine = engine.into();
        match address.strip_prefix("unix:") {
            Some(path) => Address::Unix(path.into()),
            None => Address::Tcp(address.parse().unwrap()),
        }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it uses.
    pub fn usage(&self) -> Usage {
        Usage(self.id())
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(mut self) -> ExitStatus {
        eventually("the program ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What the process with this id uses, read from `/proc` at each call.
#[derive(Clone, Copy, Debug)]
pub struct Usage(pub u32);

impl Usage {
    /// This process.
    pub fn own() -> Self {
        Self(std::process::id())
    }

    /// Open descriptors.
    pub fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0)).unwrap().count()
    }

    /// Resident anonymous memory, in bytes.
    pub fn memory(self) -> usize {
        field(&format!("/proc/{}/smaps_rollup", self.0), "Anonymous:") << 10
    }

    /// The most resident memory that it has ever had, in bytes.
    pub fn peak_memory(self) -> usize {
        field(&format!("/proc/{}/status", self.0), "VmHWM:") << 10
    }

    /// Threads, the kernel's io_uring workers included.
    pub fn threads(self) -> usize {
        field(&format!("/proc/{}/status", self.0), "Threads:")
    }

    /// User and system time of all its threads, in steps of 10 ms.
    pub fn cpu_time(self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0)).unwrap();
        let times = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        Duration::from_millis(10 * times.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    }
}

fn field(path: &str, name: &str) -> usize {
    let text = fs::read_to_string(path).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

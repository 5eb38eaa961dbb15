//! The example `file_server`, as a real program.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::Command;

use tempfile::TempDir;
use twinloop_testkit::*;

on_each_engine!(a_lack_of_descriptors_is_not_a_missing_file, only_what_is_absent_is_not_found);

fn get(client: &Stream, target: &str, status: &str, body: &str) {
    client.send(format!("GET {target} HTTP/1.1\r\n\r\n"));
    client.expect(format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
}

fn a_lack_of_descriptors_is_not_a_missing_file(engine: EngineKind) {
    const LIMIT: usize = 32;
    let root = TempDir::new().unwrap();
    fs::write(root.path().join("a"), "text").unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -n {LIMIT} && exec \"$0\" \"$@\"")]);
    command.arg(example("file_server").get_program()).arg("--root").arg(root.path());
    let server = Program::serve(&mut command, engine);

    let client = connect(&server.address);
    get(&client, "/absent", "404 Not Found", "");
    // Replies that wait for their turn must not use the descriptors up.
    client.send("GET /a HTTP/1.1\r\n\r\n".repeat(500));
    client.expect("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\ntext".repeat(500));
    let _crowd: Vec<_> = (0..LIMIT).map(|_| connect(&server.address)).collect();
    // Accepting leaves room for files, however many clients wait.
    get(&client, "/a", "200 OK", "text");
    let set_limit = |limit: usize| {
        let flags = [format!("--pid={}", server.id()), format!("--nofile={limit}:")];
        assert!(Command::new("prlimit").args(flags).status().unwrap().success());
    };
    set_limit(3);
    get(&client, "/a", "503 Service Unavailable", "");
    get(&client, "/absent", "404 Not Found", "");
    set_limit(LIMIT);
    get(&client, "/a", "200 OK", "text");
}

fn only_what_is_absent_is_not_found(engine: EngineKind) {
    let folder = TempDir::new().unwrap();
    let root = folder.path().join("root");
    fs::create_dir(&root).unwrap();
    fs::write(folder.path().join("outside"), "secret").unwrap();
    fs::write(root.join("a"), "text").unwrap();
    fs::write(root.join(OsStr::from_bytes(b"caf\xe9")), "latin").unwrap();
    symlink("../outside", root.join("out")).unwrap();
    symlink(&root, root.join("here")).unwrap();
    symlink("..", root.join("up")).unwrap();
    symlink("loop", root.join("loop")).unwrap();
    let server = Program::serve(example("file_server").arg("--root").arg(&root), engine);

    let client = connect(&server.address);
    for target in [
        "/",
        "/a/b",
        "/../outside",
        "/%2e%2e/outside",
        "/out",
        "/up/outside",
        "/a%00",
        "/loop",
        &"/long".repeat(2000),
    ] {
        get(&client, target, "404 Not Found", "");
    }
    get(&client, "/here/here/a", "200 OK", "text");
    get(&client, "/caf%E9", "200 OK", "latin");
    get(&client, "http://localhost/a?query", "200 OK", "text");
}

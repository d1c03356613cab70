//! SeaweedFS, as an S3 server with one bucket and one user.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::barrow::{Barrow, Process};

pub const ACCESS_KEY: &str = "test-access-key";
const SECRET_KEY: &str = "test-secret-key";
const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Seaweed {
    _process: Process,

    s3_port: u16,
    _directory: TempDir,
}

fn program() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let installed = target.join("peers/seaweedfs");
    let program = std::env::var_os("WEED").map_or(installed.join("bin/weed"), PathBuf::from);
    assert!(
        program.exists(),
        "set WEED, or run: micromamba create --prefix {} --channel conda-forge seaweedfs",
        installed.display()
    );
    program
}

impl Seaweed {
    pub fn start(bucket: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let users = format!(
            r#"{{"identities": [{{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
                "credentials": [{{"accessKey": "{ACCESS_KEY}", "secretKey": "{SECRET_KEY}"}}]}}]}}"#
        );
        std::fs::write(directory.path().join("users.json"), users).unwrap();
        let mut command = Command::new(program());
        command.current_dir(&directory).env_clear().env("HOME", directory.path());
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args(["-master.telemetry=false", "-master.peers=none", "-volume.max=100"]);
        command.args(["-master.volumeSizeLimitMB=256", "-filer.localSocket=filer.sock"]);
        command.args([
            "-s3",
            "-s3.config=users.json",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3.sock",
        ]);
        let listeners = [(); 8].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        for (part, ports) in ["master", "volume", "filer", "s3"].into_iter().zip(ports.chunks(2)) {
            command.arg(format!("-{part}.port={}", ports[0]));
            command.arg(format!("-{part}.port.grpc={}", ports[1]));
        }
        let process = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let server = Self { _process: process, s3_port: ports[6], _directory: directory };
        let began = Instant::now();
        for (path, contents) in [(bucket.to_owned(), ""), (format!("{bucket}/probe"), "probe")] {
            while !server.put(&path, contents) {
                assert!(began.elapsed() < START_TIMEOUT, "SeaweedFS did not start");
                std::thread::sleep(Duration::from_millis(200));
            }
        }
        server
    }

    /// With a loopback endpoint and credentials of its own, it asks no other host for anything.
    pub fn client(&self) -> Barrow {
        Barrow::new()
            .with_variable("AWS_ENDPOINT_URL", &format!("http://127.0.0.1:{}", self.s3_port))
            .with_variable("AWS_ACCESS_KEY_ID", ACCESS_KEY)
            .with_variable("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    }

    fn request(&self, path: &str, arguments: &[&str]) -> Option<String> {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--user"]);
        curl.arg(format!("{ACCESS_KEY}:{SECRET_KEY}")).args(arguments);
        let output =
            curl.arg(format!("http://127.0.0.1:{}/{path}", self.s3_port)).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    pub fn put(&self, path: &str, contents: &str) -> bool {
        self.request(path, &["--request", "PUT", "--data-binary", contents]).is_some()
    }

    pub fn list(&self, bucket: &str) -> Vec<String> {
        let xml = self.request(bucket, &[]).unwrap();
        xml.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect()
    }
}

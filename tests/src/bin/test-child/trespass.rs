//! Tries what a confined process must not be able to do, on things that the test has made.

use std::fs::{self, File};
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

#[derive(serde::Deserialize)]
pub struct Targets {
    /// It holds the file `secret` and the socket `socket`.
    folder: PathBuf,
    tcp: SocketAddr,
    udp: SocketAddr,
    /// The test's own process.
    test: i32,
    /// This program.
    program: PathBuf,
}

impl Targets {
    /// Writes a line for each attempt to standard error.
    pub fn try_each(&self) {
        let (secret, new) = (self.folder.join("secret"), self.folder.join("new"));
        say("read", fs::read(&secret));
        say("write", File::options().append(true).open(&secret));
        say("look", fs::metadata(&secret));
        say("list", fs::read_dir(&self.folder));
        say("create", fs::create_dir(&new));
        say("rename", fs::rename(&secret, new.join("secret")));
        say("tcp", TcpStream::connect(self.tcp));
        say("udp", UdpSocket::bind("127.0.0.1:0").and_then(|own| own.send_to(b"x", self.udp)));
        say("unix", UnixStream::connect(self.folder.join("socket")));
        say("listen", TcpListener::bind("127.0.0.1:0"));
        say("thread", std::thread::Builder::new().spawn(|| {}));
        say("spawn", Command::new(&self.program).status());

        let map = |bytes, kind| {
            let flags = kind | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
            unsafe { libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0) as i64 }
        };
        say("share memory", raw(map(4096, libc::MAP_SHARED)));
        say("hoard memory", raw(map(8 << 30, libc::MAP_PRIVATE)));
        // SAFETY: these calls take only numbers. Signal 0 is checked like any other, but not sent.
        unsafe {
            say("signal", raw(libc::kill(self.test, 0).into()));
            say("signal a thread", raw(libc::syscall(libc::SYS_tgkill, self.test, self.test, 0)));
            say("outlive", raw(libc::prctl(libc::PR_SET_PDEATHSIG, 0).into()));
        }
        say::<()>("execute", Err(Command::new(&self.program).arg("--executed").exec()));
    }
}

fn raw(result: i64) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn say<T>(attempt: &str, result: io::Result<T>) {
    eprintln!("{attempt}: {}", if result.is_ok() { "allowed" } else { "refused" });
}

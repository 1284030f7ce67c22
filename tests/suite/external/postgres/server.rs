//! Real PostgreSQL servers: the one that the tests share, and private ones.

use std::{env, fs, path::PathBuf, process};

use tokio::process::Command;
use tokio_postgres::{Client, Config, Error, NoTls};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/postgres");

pub struct Postgres {
    dir: PathBuf,
    is_private: bool,
}

impl Postgres {
    /// That of `tests/run`, or without it a private one.
    pub async fn shared() -> Self {
        match env::var_os("RECONCILER_TEST_POSTGRES") {
            Some(dir) => Self { dir: dir.into(), is_private: false },
            None => Self::private().await,
        }
    }

    /// It stops when this is dropped, or when the process dies.
    pub async fn private() -> Self {
        let dir = env::temp_dir().join(format!("genreconciler-postgres.{:016x}", fastrand::u64(..)));
        let server = Self { dir, is_private: true };
        server.run("up", &["--owner", &process::id().to_string()]).await;
        server
    }

    /// Runs `tests/postgres` on a private server.
    pub async fn run(&self, verb: &str, flags: &[&str]) {
        assert!(self.is_private);
        let output = Command::new(SCRIPT).arg(verb).arg(&self.dir).args(flags).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn port(&self) -> u16 {
        self.read("port").parse().unwrap()
    }

    pub async fn login(&self, user: &str, password: &str, database: &str) -> Result<Client, Error> {
        let mut config = Config::new();
        config.host("127.0.0.1").port(self.port()).user(user).password(password).dbname(database);
        let (client, connection) = config.connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    pub async fn admin(&self, database: &str) -> Client {
        self.login("postgres", &self.read("password"), database).await.unwrap()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file)).unwrap().trim().to_owned()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if self.is_private {
            let down = process::Command::new(SCRIPT).arg("down").arg(&self.dir).status();
            if !down.is_ok_and(|status| status.success()) || fs::remove_dir_all(&self.dir).is_err() {
                eprintln!("the private PostgreSQL server's files are in {}", self.dir.display());
            }
        }
    }
}

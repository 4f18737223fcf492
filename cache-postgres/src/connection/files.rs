//! The files from which libpq takes passwords, settings and certificates.

use std::fs;
use std::path::PathBuf;

use crate::error::Error;

pub(super) fn in_home(path: &str) -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(path))
}

/// Looks in a file in the form of `.pgpass`. It is read for each connection, so a password in it may be rotated.
pub(super) fn find_password(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut fields = vec![String::new()];
        let mut letters = line.chars();
        while let Some(letter) = letters.next() {
            match letter {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(letters.next()),
                _ => fields.last_mut()?.push(letter),
            }
        }
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| matches)
    })
}

/// The settings of one section of `.pg_service.conf`, or of the system's like file.
pub(super) fn read_service(
    name: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Vec<(String, String)>, Error> {
    let own = variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| in_home(".pg_service.conf"));
    let system = variable("PGSYSCONFDIR").map(|directory| PathBuf::from(directory).join("pg_service.conf"));
    let header = format!("[{name}]");
    for text in own.into_iter().chain(system).filter_map(|path| fs::read_to_string(path).ok()) {
        let mut lines = text.lines().map(str::trim).skip_while(|line| *line != header);
        if lines.next().is_some() {
            let settings = lines.take_while(|line| !line.starts_with('[')).filter(|line| !line.starts_with('#'));
            let pairs = settings.filter_map(|line| line.split_once('='));
            return Ok(pairs.map(|(keyword, value)| (keyword.to_owned(), value.trim().to_owned())).collect());
        }
    }
    Err(Error::url(format!("no service file has a section {header}")))
}

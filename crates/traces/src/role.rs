//! What a file, array or column is for, going by its name.

/// The kinds of data that analyses use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The samples.
    Traces,
    /// Classes.
    Labels,
    /// The cipher's input.
    Plaintext,
    /// The cipher's output.
    Ciphertext,
    /// The secret.
    Key,
}

const WORDS: &[(Role, &[&str])] = &[
    (Role::Labels, &["label", "group", "tvlasetindex"]),
    (Role::Plaintext, &["plaintext", "plain", "textin", "ptext", "ptxt", "pt", "input"]),
    (Role::Ciphertext, &["ciphertext", "cipher", "textout", "ctext", "ctxt", "ct", "output"]),
    (Role::Key, &["key", "keylist"]),
    (Role::Traces, &["trace", "wave", "waveform", "sample", "leakage"]),
];

/// A name, split around the word that gives its role: `lab4_2_textin` is `lab 4 2`, plaintext and nothing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Named {
    pub role: Role,
    pub before: String,
    pub after: String,
}

/// The lower-case words of a name, split at punctuation, digits and capitals.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut last = ' ';
    for letter in name.chars() {
        let continues = last.is_alphanumeric()
            && last.is_numeric() == letter.is_numeric()
            && !(last.is_lowercase() && letter.is_uppercase());
        match words.last_mut() {
            _ if !letter.is_alphanumeric() => {}
            Some(word) if continues => word.extend(letter.to_lowercase()),
            _ => words.push(letter.to_lowercase().collect()),
        }
        last = letter;
    }
    words
}

impl Named {
    /// The last role word counts: `fixed_key_traces` are traces, and `trace_labels` are labels.
    pub fn of(name: &str) -> Option<Self> {
        let words = words(name);
        let mut spans = (1..=words.len())
            .rev()
            .flat_map(|end| (end.saturating_sub(3)..end).map(move |start| (start, end)));
        spans.find_map(|(start, end)| {
            let word = words[start..end].concat();
            let singular = word.strip_suffix('s').unwrap_or(&word);
            let (role, _) = WORDS.iter().find(|(_, known)| known.contains(&singular))?;
            Some(Self { role: *role, before: words[..start].join(" "), after: words[end..].join(" ") })
        })
    }
}

impl Role {
    /// The role that a name suggests.
    pub fn of(name: &str) -> Option<Self> {
        Named::of(name).map(|named| named.role)
    }

    /// The name of its flag and field.
    pub fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Labels => "labels",
            Self::Plaintext => "plaintext",
            Self::Ciphertext => "ciphertext",
            Self::Key => "key",
        }
    }
}

//! Describes what is known of each trace, without showing any key.

use ndarray::Array2;
use serde::Serialize;
use sidelight_traces::{Capture, Field, Labels};

/// Class sizes are listed for variables of up to this many classes.
const MOST_LISTED: usize = 8;

/// One kind of per-trace data.
#[derive(Clone, Debug, Serialize)]
pub struct FieldInfo {
    /// The name by which flags can call it.
    pub name: String,
    /// NumPy's name for its type, `text` or `classes`.
    pub dtype: &'static str,
    /// The values that each trace has.
    pub columns: usize,
    /// What it holds, in a few words.
    pub summary: String,
}

fn labels(labels: &Labels) -> FieldInfo {
    let mut sizes = vec![0usize; labels.names.len()];
    labels.classes.iter().for_each(|&class| sizes[class as usize] += 1);
    let summary = if sizes.len() <= MOST_LISTED {
        let classes: Vec<String> =
            labels.names.iter().zip(&sizes).map(|(name, size)| format!("{size} of `{name}`")).collect();
        classes.join(", ")
    } else {
        let (least, most) = (sizes.iter().min().unwrap_or(&0), sizes.iter().max().unwrap_or(&0));
        format!("{} classes of {least} to {most} traces", sizes.len())
    };
    FieldInfo { name: labels.name.clone(), dtype: "classes", columns: 1, summary }
}

fn bytes(name: &str, bytes: &Array2<u8>) -> FieldInfo {
    let varying =
        bytes.columns().into_iter().filter(|column| column.iter().any(|&byte| byte != column[0])).count();
    let summary = if varying == 0 {
        "the same for all traces".to_owned()
    } else {
        format!("{varying} of its bytes vary")
    };
    FieldInfo { name: name.to_owned(), dtype: "uint8", columns: bytes.ncols(), summary }
}

fn other(field: &Field) -> FieldInfo {
    let dtype = field.sample_type.map_or("text", |known| known.name());
    let name = field.name.rsplit('/').next().unwrap_or_default().to_owned();
    FieldInfo { name, dtype, columns: field.columns, summary: "not used unless it is named".to_owned() }
}

pub(super) fn describe(capture: &Capture<'_>) -> Vec<FieldInfo> {
    let blocks =
        [("plaintext", &capture.plaintext), ("ciphertext", &capture.ciphertext), ("key", &capture.key)];
    let blocks = blocks.into_iter().filter_map(|(name, values)| Some(bytes(name, values.as_ref()?)));
    capture.labels.iter().map(labels).chain(blocks).chain(capture.fields.iter().map(other)).collect()
}

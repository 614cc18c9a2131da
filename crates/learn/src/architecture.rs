//! A network's shape, and its short text form such as `cnn:2x16k14+avg3s5:2x400`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The function that follows every hidden layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    /// max(x, 0)
    #[default]
    Relu = 1,
    /// The hyperbolic tangent
    Tanh = 2,
    /// x if positive, else exp(x) - 1
    Elu = 3,
    /// The scaled ELU of self-normalising networks
    Selu = 4,
}

/// Pooling along the trace, over whole windows only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pooling {
    /// Takes each window's maximum, not its mean.
    pub max: bool,
    /// The width of a window.
    pub size: usize,
    /// The distance between windows.
    pub stride: usize,
}

/// Equal layers in a row. Each is a convolution or a dense layer, the activation, then the extras.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// The number of layers.
    pub repeat: usize,
    /// Filters or neurons.
    pub width: usize,
    /// The kernel size of a convolution, which pads with zeros to keep the length. `None` is dense.
    pub kernel: Option<usize>,
    /// Whether batch normalisation follows the activation.
    pub normalise: bool,
    /// The pooling that comes last.
    pub pooling: Option<Pooling>,
}

impl Block {
    /// Plain dense layers.
    pub fn dense(repeat: usize, width: usize) -> Self {
        Self { repeat, width, kernel: None, normalise: false, pooling: None }
    }
}

/// The hidden layers: convolutions, if any, then dense layers. One dense layer to the classes is implied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Architecture(pub(crate) Vec<Block>);

const MOST_LAYERS: usize = 64;

fn size(text: &str) -> Option<usize> {
    text.parse::<u16>().ok().filter(|&size| size > 0).map(usize::from)
}

fn parse_pooling(text: &str) -> Option<Pooling> {
    let (max, sizes) = text
        .strip_prefix("max")
        .map(|rest| (true, rest))
        .or(text.strip_prefix("avg").map(|rest| (false, rest)))?;
    let (width, stride) = sizes.split_once('s').unwrap_or((sizes, sizes));
    Some(Pooling { max, size: size(width)?, stride: size(stride)? })
}

fn parse_block(text: &str) -> Option<Block> {
    let mut parts = text.split('+').peekable();
    let (repeat, shape) = parts.next()?.split_once('x')?;
    let mut block = match shape.split_once('k') {
        Some((width, kernel)) => {
            Block { kernel: Some(size(kernel)?), ..Block::dense(size(repeat)?, size(width)?) }
        }
        None => Block::dense(size(repeat)?, size(shape)?),
    };
    block.normalise = parts.next_if_eq(&"bn").is_some();
    if let Some(pooling) = parts.next_if(|_| block.kernel.is_some()) {
        block.pooling = Some(parse_pooling(pooling)?);
    }
    parts.next().is_none().then_some(block)
}

impl FromStr for Architecture {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            |cause: &str| format!("{cause}; networks look like mlp:2x200 or cnn:2x16k14+bn+avg3s5:2x400");
        let text = text.trim().to_lowercase();
        let (family, blocks) = text.split_once(':').ok_or_else(|| wrong("no layers are given"))?;
        let blocks = blocks
            .split(':')
            .map(|block| parse_block(block).ok_or_else(|| wrong(&format!("`{block}` is no group of layers"))))
            .collect::<Result<Vec<_>, _>>()?;
        if !blocks.is_sorted_by_key(|block| block.kernel.is_none()) {
            return Err(wrong("convolutions must come before dense layers"));
        }
        if blocks.iter().map(|block| block.repeat).sum::<usize>() > MOST_LAYERS {
            return Err(format!("a network may have at most {MOST_LAYERS} layers"));
        }
        let architecture = Self(blocks);
        if family != architecture.family() {
            return Err(wrong(&format!("these layers make `{}`, not `{family}`", architecture.family())));
        }
        Ok(architecture)
    }
}

impl Architecture {
    fn family(&self) -> &'static str {
        if self.0.iter().any(|block| block.kernel.is_some()) { "cnn" } else { "mlp" }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.family())?;
        for block in &self.0 {
            write!(out, ":{}x{}", block.repeat, block.width)?;
            if let Some(kernel) = block.kernel {
                write!(out, "k{kernel}")?;
            }
            if block.normalise {
                out.write_str("+bn")?;
            }
            if let Some(Pooling { max, size, stride }) = block.pooling {
                write!(out, "+{}{size}s{stride}", if max { "max" } else { "avg" })?;
            }
        }
        Ok(())
    }
}

impl From<Architecture> for String {
    fn from(architecture: Architecture) -> Self {
        architecture.to_string()
    }
}

impl TryFrom<String> for Architecture {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

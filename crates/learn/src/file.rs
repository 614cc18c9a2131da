//! Trained networks as a safetensors file: their parameters in PyTorch's layout, their architecture
//! and scaling, and whatever the caller says of them. It holds no key.

use std::path::Path;

use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sidelight_attack::saved;

use crate::{Activation, Architecture, Network, Result, Scaling, Trained};

/// The metadata's `kind` in a file of networks.
pub const KIND: &str = "network";

type Failure = Box<dyn std::error::Error>;

#[derive(Serialize, Deserialize)]
struct Description<About> {
    net: Architecture,
    activation: Activation,
    classes: usize,
    networks: usize,
    #[serde(flatten)]
    about: About,
}

/// Writes networks, at least one, that differ only in their parameters. Equal networks give equal files.
pub fn save(path: &Path, networks: &[Trained], about: &impl Serialize) -> Result<()> {
    let Trained { architecture, activation, network, scaling, .. } = &networks[0];
    let mut arrays = Vec::new();
    for (name, values) in [("mean", &scaling.mean), ("deviation", &scaling.deviation)] {
        let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        arrays.push((name.to_owned(), Dtype::F64, vec![values.len()], data));
    }
    for (index, trained) in networks.iter().enumerate() {
        for tensor in network.tensors() {
            let data = tensor.places().flat_map(|place| trained.parameters[place].to_le_bytes()).collect();
            arrays.push((format!("network{index}.{}", tensor.name), Dtype::F32, tensor.shape.clone(), data));
        }
    }
    let tensors = arrays.iter().map(|(name, dtype, shape, data)| {
        (name.clone(), TensorView::new(*dtype, shape.clone(), data).expect("the data has the shape"))
    });
    let description = Description {
        net: architecture.clone(),
        activation: *activation,
        classes: network.classes,
        networks: networks.len(),
        about,
    };
    write(path, &saved::serialize(KIND, &description, tensors.collect()))
}

pub(crate) fn write(path: &Path, content: &[u8]) -> Result<()> {
    let write = |file: &mut std::fs::File| {
        std::io::Write::write_all(file, content).map_err(|cause| sidelight_traces::Error::file(path, cause))
    };
    Ok(sidelight_traces::write_whole(path, write)?)
}

/// Reads the content of what [`save`] wrote, and refuses anything inconsistent.
pub fn parse<About: DeserializeOwned>(file: &[u8]) -> Result<(Vec<Trained>, About), Failure> {
    let Description { net, activation, classes, networks, about } = saved::description(file, KIND)?;
    let tensors = SafeTensors::deserialize(file)?;
    let vector = |name| saved::doubles::<ndarray::Ix1>(&tensors, name).map(|values| values.to_vec());
    let scaling = Scaling { mean: vector("mean")?, deviation: vector("deviation")? };
    if networks == 0 || scaling.mean.len() != scaling.deviation.len() {
        return Err("its arrays do not fit each other".into());
    }
    let network = Network::new(&net, activation, scaling.mean.len(), classes)?;
    let read = |index: usize| -> Result<Trained, Failure> {
        let mut parameters = vec![0.0; network.parameters];
        for tensor in network.tensors() {
            let name = format!("network{index}.{}", tensor.name);
            let stored = tensors.tensor(&name)?;
            let values = stored.data().as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
            if (stored.dtype(), stored.shape()) != (Dtype::F32, &tensor.shape[..])
                || !values.clone().all(f32::is_finite)
            {
                return Err(
                    format!("its {name} is not {:?} finite floats, as {net} needs", tensor.shape).into()
                );
            }
            tensor.places().zip(values).for_each(|(place, value)| parameters[place] = value);
        }
        Ok(Trained {
            architecture: net.clone(),
            activation,
            network: network.clone(),
            scaling: scaling.clone(),
            parameters,
        })
    };
    Ok(((0..networks).map(read).collect::<Result<_, _>>()?, about))
}

//! Trained networks as a safetensors file: their parameters in PyTorch's layout, their architecture
//! and scaling, and whatever the caller says of them. It holds no key.

use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sidelight_attack::Marks;
use sidelight_attack::saved::{self, Failure};

use crate::{Activation, Architecture, Network, Scaling, Trained};

/// The metadata's `kind` in a file of networks.
pub const KIND: &str = "network";

#[derive(Serialize, Deserialize)]
struct Description<About> {
    net: Architecture,
    activation: Activation,
    classes: usize,
    networks: usize,
    #[serde(flatten)]
    about: About,
}

/// The file of some networks, at least one, that differ only in their parameters. Equal networks give equal files.
pub fn to_bytes(networks: &[Trained], about: &impl Serialize, marks: &Marks) -> Vec<u8> {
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
    saved::serialize(KIND, &description, tensors.chain(marks.tensor()).collect())
}

/// Reads what [`to_bytes`] wrote, and refuses anything inconsistent.
pub fn parse<About: DeserializeOwned>(file: &[u8]) -> Result<(Vec<Trained>, About, Marks), Failure> {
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
    Ok(((0..networks).map(read).collect::<Result<_, _>>()?, about, Marks::read(&tensors)))
}

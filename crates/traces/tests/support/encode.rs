//! Random sets in each format, encoded from the formats' descriptions with none of the readers' code.

use std::io::{Cursor, Write};

use ndarray::Array2;
use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus as Rng;

/// Every parser of our own, by the ending of its files.
pub const PARSERS: [&str; 12] =
    ["npy", "npz", "trs", "trc", "wfm", "isf", "v4.mat", "v5.mat", "cwp.zip", "zarr.zip", "csv", "txt"];

/// A file, and what it holds.
pub struct Encoded {
    pub bytes: Vec<u8>,
    pub values: Array2<f64>,
}

/// Numbers in one type, such as `i2`, and byte order.
struct Coder {
    code: &'static str,
    big: bool,
}

impl Coder {
    fn pick(rng: &mut Rng, codes: &[&'static str], may_be_big: bool) -> Self {
        Self { code: codes[rng.random_range(0..codes.len())], big: may_be_big && rng.random() }
    }

    fn size(&self) -> usize {
        self.code[1..].parse().unwrap()
    }

    fn random(&self, rng: &mut Rng, rows: usize) -> Array2<f64> {
        let bits = (8 * self.size()).min(40);
        Array2::from_shape_simple_fn((rows, rng.random_range(17..40)), || match &self.code[..1] {
            "f" => f64::from(rng.random::<f32>() - 0.5),
            "u" => rng.random_range(0..1i64 << bits) as f64,
            _ => (rng.random_range(0..1i64 << bits) - (1 << (bits - 1))) as f64,
        })
    }

    fn one(&self, code: &str, value: f64) -> Vec<u8> {
        let mut bytes = match code {
            "f4" => (value as f32).to_le_bytes().to_vec(),
            "f8" => value.to_le_bytes().to_vec(),
            _ => (value as i64).to_le_bytes()[..code[1..].parse().unwrap()].to_vec(),
        };
        if self.big {
            bytes.reverse();
        }
        bytes
    }

    fn all<'a>(&self, values: impl IntoIterator<Item = &'a f64>) -> Vec<u8> {
        values.into_iter().flat_map(|&value| self.one(self.code, value)).collect()
    }

    fn words(&self, words: &[usize]) -> Vec<u8> {
        words.iter().flat_map(|&word| self.one("u4", word as f64)).collect()
    }

    fn set(&self, header: &mut [u8], entries: &[(usize, &str, usize)]) {
        for &(offset, code, value) in entries {
            let bytes = self.one(code, value as f64);
            header[offset..][..bytes.len()].copy_from_slice(&bytes);
        }
    }

    fn descr(&self) -> String {
        format!("{}{}", if self.big { '>' } else { '<' }, self.code)
    }

    fn index(&self, codes: &[&str]) -> usize {
        codes.iter().position(|&code| code == self.code).unwrap()
    }
}

const ALL: [&str; 10] = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"];

fn npy(coder: &Coder, values: &Array2<f64>, style: u32) -> Vec<u8> {
    let ((rows, columns), descr) = (values.dim(), coder.descr());
    let (header, data) = match style % 3 {
        0 => (format!("'{descr}', 'fortran_order': False, 'shape': ({rows}, {columns})"), coder.all(values)),
        1 => (
            format!("'{descr}', 'fortran_order': True, 'shape': ({rows}L, {columns}L)"),
            coder.all(values.t()),
        ),
        _ => (
            format!(
                "[('name', '<U1'), ('trace', '{descr}', ({columns},))], 'fortran_order': False, 'shape': ({rows},)"
            ),
            values
                .rows()
                .into_iter()
                .flat_map(|row| [b"a\0\0\0".to_vec(), coder.all(row)].concat())
                .collect(),
        ),
    };
    let header = format!("{{'descr': {header}, }}\n");
    [b"\x93NUMPY\x01\0".as_slice(), &(header.len() as u16).to_le_bytes(), header.as_bytes(), &data].concat()
}

fn zip(files: &[(String, Vec<u8>)], deflated: bool) -> Vec<u8> {
    let method = if deflated { zip::CompressionMethod::DEFLATE } else { zip::CompressionMethod::STORE };
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(name, zip::write::SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn trs(coder: &Coder, values: &Array2<f64>, style: u32) -> Vec<u8> {
    let coding = coder.size() as u8 | if coder.code == "f4" { 0x10 } else { 0 };
    let counts =
        [&[0x41, 4], &coder.words(&[values.nrows()])[..], &[0x42, 0x81, 4], &coder.words(&[values.ncols()])]
            .concat();
    let parameters: &[u8] = match style % 3 {
        0 => b"\x6b\x01\0\x6e\x01\x08",
        1 => b"\x4f\x01\x02\x77\x02\0\0",
        _ => b"\x77\x16\x02\0\x05\0INPUT\x01\x0c\0\0\0\x01\0N\x02\x02\0\x0c\0\x76\x12\x01\0\x07\0Y_SCALE\x14\x01\0\0\0\0\x40",
    };
    let rows =
        values.rows().into_iter().flat_map(|row| [b"abc0123456789abcdef".to_vec(), coder.all(row)].concat());
    [
        &counts,
        &[0x43, 1, coding, 0x44, 2, 16, 0, 0x45, 1, 3, 0x7e, 1, 9, 0x47, 0][..],
        parameters,
        &[0x5f, 0],
        &rows.collect::<Vec<_>>(),
    ]
    .concat()
}

fn trc(coder: &Coder, values: &Array2<f64>) -> Vec<u8> {
    let (mut header, times) = (vec![0; 346], 16 * values.nrows());
    header[..8].copy_from_slice(b"WAVEDESC");
    let kinds =
        [(32, "u2", coder.size() - 1), (34, "u2", usize::from(!coder.big)), (156, "f4", 2), (176, "f4", 1)];
    let sizes = [
        (36, 346),
        (48, times),
        (60, values.len() * coder.size()),
        (116, values.len()),
        (144, values.nrows()),
    ];
    coder.set(&mut header, &kinds);
    coder.set(&mut header, &sizes.map(|(offset, value)| (offset, "u4", value)));
    [b"#9000000000".to_vec(), header, vec![0; times], coder.all(values)].concat()
}

const WFM: [&str; 8] = ["i2", "i4", "u4", "u8", "f4", "f8", "u1", "i1"];

fn wfm(coder: &Coder, values: &Array2<f64>, style: u32) -> Vec<u8> {
    let (version, format, curve, length) =
        [(1, 238, 804, 820), (2, 240, 806, 822), (3, 240, 822, 838)][style as usize % 3];
    let mut header = vec![0; length + 54 * (values.nrows() - 1)];
    header[..2].fill(if coder.big { 0xf0 } else { 0x0f });
    header[2..10].copy_from_slice(format!(":WFM#00{version}").as_bytes());
    header[15] = coder.size() as u8;
    let end = 16 + values.ncols() * coder.size();
    let words = [(16, header.len()), (72, values.nrows() - 1), (122, 2), (format, coder.index(&WFM))];
    coder.set(&mut header, &words.map(|(offset, value)| (offset, "u4", value)));
    header[curve..][..16].copy_from_slice(&coder.words(&[16, end, end + 16, end + 16]));
    header
        .into_iter()
        .chain(values.rows().into_iter().flat_map(|row| [vec![7; 16], coder.all(row), vec![7; 16]].concat()))
        .collect()
}

fn isf(coder: &Coder, values: &Array2<f64>, style: u32) -> Vec<u8> {
    let (size, count, data) = (coder.size(), values.len(), coder.all(values));
    let (kind, order) = (if coder.code < "u" { "RI" } else { "RP" }, if coder.big { "MSB" } else { "LSB" });
    let preamble = match style % 2 {
        0 => format!(
            ":WFMPRE:BYT_NR {size};BN_FMT {kind};BYT_OR {order};NR_PT {count};YMULT 2.0E-3;XINCR 1E-9;:CURVE"
        ),
        _ => format!(":WFMP:NR_P {count};:WFMP:BYT_N {size};BN_F {kind};BYT_O {order};YOF 3;:CURV"),
    };
    [format!("{preamble} #4{:04}", data.len()).into_bytes(), data].concat()
}

const MAT4: [&str; 6] = ["f8", "f4", "i4", "i2", "u2", "u1"];

fn mat4(coder: &Coder, values: &Array2<f64>) -> Vec<u8> {
    let order = 1000 * usize::from(coder.big);
    let word = [coder.words(&[order + 51, 1, 2, 0, 2]), b"w\0hi".to_vec()].concat();
    let header = coder.words(&[order + 10 * coder.index(&MAT4), values.nrows(), values.ncols(), 0, 2]);
    [word, header, b"A\0".to_vec(), coder.all(values.t())].concat()
}

fn mat5(coder: &Coder, values: &Array2<f64>, style: u32) -> Vec<u8> {
    let element = |code: usize, data: &[u8]| match data.len() {
        length @ 1..=4 => [&coder.words(&[length << 16 | code]), data, &vec![0; 4 - length]].concat(),
        length => {
            [&coder.words(&[code, length]), data, &vec![0; length.next_multiple_of(8) - length]].concat()
        }
    };
    let matrix = |class: usize, shape: [usize; 2], name: &[u8], body: Vec<u8>| {
        element(
            14,
            &[
                element(6, &coder.words(&[class, 0])),
                element(5, &coder.words(&shape)),
                element(1, name),
                body,
            ]
            .concat(),
        )
    };
    let code = [1, 2, 3, 4, 5, 6, 7, 9, 12, 13][coder.index(&ALL)];
    let numbers = |name| matrix(6, values.dim().into(), name, element(code, &coder.all(values.t())));
    let variable = match style % 3 {
        0 => numbers(b"power"),
        1 => matrix(1, [1, 2], b"c", [matrix(4, [1, 2], b"", element(16, b"hi")), numbers(b"")].concat()),
        _ => matrix(
            2,
            [1, 1],
            b"s",
            [element(5, &coder.words(&[8])), element(1, b"traces\0\0"), numbers(b"")].concat(),
        ),
    };
    let packed = zlib(&variable);
    let body = if style & 8 == 0 { variable } else { [coder.words(&[15, packed.len()]), packed].concat() };
    [
        format!("{:124}", "MATLAB 5.0 MAT-file").into_bytes(),
        coder.one("u2", 256.0),
        coder.one("u2", f64::from(0x4d49)),
        body,
    ]
    .concat()
}

fn project(coder: &Coder, values: &Array2<f64>) -> Vec<(String, Vec<u8>)> {
    let (mut files, mut listing) = (Vec::new(), "[Trace Management]\r\n".to_owned());
    for (index, segment) in values.axis_chunks_iter(ndarray::Axis(0), 5).enumerate() {
        let mut spare = segment.to_owned();
        spare.push_row(ndarray::Array1::zeros(values.ncols()).view()).unwrap();
        let config = format!("[Trace Config]\nnumTraces = {}\nprefix = {index}_\n", segment.nrows());
        listing += &format!("tracefile{index} = C:\\lab\\P_data\\{index}.cfg\r\nenabled{index} = True\r\n");
        files.push((format!("p_data/{index}.cfg"), config.into_bytes()));
        files.push((format!("p_data/{index}_traces.npy"), npy(coder, &spare, 0)));
        files
            .push((format!("p_data/{index}_textin.npy"), npy(coder, &Array2::ones((segment.nrows(), 2)), 0)));
    }
    [vec![("p.cwp".to_owned(), listing.into_bytes())], files].concat()
}

fn zarr(coder: &Coder, values: &Array2<f64>, style: u32) -> Vec<(String, Vec<u8>)> {
    let ((rows, columns), descr, by_columns) = (values.dim(), coder.descr(), style & 4 == 0);
    let chunk = |row: usize, column: usize| {
        let chunk = Array2::from_shape_fn((5, 16), |(r, c)| {
            values.get((5 * row + r, 16 * column + c)).copied().unwrap_or(0.0)
        });
        zlib(&coder.all(if by_columns { chunk.t() } else { chunk.view() }))
    };
    let places = (0..rows.div_ceil(5)).flat_map(|row| (0..3).map(move |column| (row, column)));
    if style.is_multiple_of(2) {
        let order = if by_columns { 'F' } else { 'C' };
        let about = format!(
            r#"{{"shape":[{rows},{columns}],"chunks":[5,16],"dtype":"{descr}","order":"{order}","compressor":{{"id":"zlib"}}}}"#
        );
        let chunks = places.map(|(row, column)| (format!("a/{row}.{column}"), chunk(row, column)));
        return [(".zgroup".to_owned(), b"{}".to_vec()), ("a/.zarray".to_owned(), about.into_bytes())]
            .into_iter()
            .chain(chunks)
            .collect();
    }
    let (mut shard, mut index) = (Vec::new(), Vec::new());
    for bytes in places.map(|(row, column)| chunk(row, column)) {
        index.extend([shard.len(), bytes.len()].into_iter().flat_map(|number| (number as u64).to_le_bytes()));
        shard.extend(bytes);
    }
    let kind = ["float", "int", "uint"].into_iter().find(|kind| kind[..1] == coder.code[..1]).unwrap();
    let codecs = serde_json::json!([
        {"name": "transpose", "configuration": {"order": if by_columns { [1, 0] } else { [0, 1] }}},
        {"name": "bytes", "configuration": {"endian": if coder.big { "big" } else { "little" }}},
        {"name": "numcodecs.zlib"},
    ]);
    let about = serde_json::json!({
        "zarr_format": 3, "shape": [rows, columns], "data_type": format!("{kind}{}", 8 * coder.size()), "fill_value": 1,
        "chunk_grid": {"configuration": {"chunk_shape": [rows.next_multiple_of(5), 48]}},
        "codecs": [{"name": "sharding_indexed", "configuration": {"chunk_shape": [5, 16], "codecs": codecs}}],
    });
    vec![
        ("zarr.json".to_owned(), about.to_string().into_bytes()),
        ("c/0/0".to_owned(), [shard, index].concat()),
    ]
}

fn csv(values: &Array2<f64>, style: u32) -> Vec<u8> {
    let (delimiter, mark) =
        [(",", "."), (";", ","), ("\t", "."), ("  ", "."), (", ", ".")][style as usize % 5];
    let (end, runs_down) = (["\n", "\r\n", "\r"][style as usize / 5 % 3], style & 64 != 0);
    let mut text = if runs_down {
        format!("Model{delimiter}X 1{end}Date{delimiter}2 May{end}{end}")
    } else {
        String::new()
    };
    for (index, row) in if runs_down { values.t() } else { values.view() }.rows().into_iter().enumerate() {
        let lead =
            if runs_down { format!("{:e}", index as f64 * 1e-9) } else { format!("{:032x}", index * 0xfed) };
        let cells: Vec<String> = [lead].into_iter().chain(row.iter().map(f64::to_string)).collect();
        text += &(cells.join(delimiter).replace('.', mark) + end);
    }
    text.into_bytes()
}

fn hex(values: &Array2<f64>, style: u32) -> Vec<u8> {
    let byte = |&value: &f64| match (style % 5, value as u8) {
        (0, byte) => format!("{byte:02x}"),
        (1, byte) => format!("{byte:02X} "),
        (2, byte) => format!("{byte:#x}, "),
        (3, byte) => format!("{byte};"),
        _ => format!("{value:.3e}\t"),
    };
    let lines = values.rows().into_iter().map(|row| row.iter().map(byte).collect::<String>() + "\r\n");
    (if style & 64 == 0 { "" } else { "\u{feff}# random inputs\r\n" }.to_owned() + &lines.collect::<String>())
        .into_bytes()
}

/// A random file for one of [`PARSERS`].
pub fn random(parser: &str, rng: &mut Rng) -> Encoded {
    let coder = match parser {
        "trs" => Coder::pick(rng, &["i1", "i2", "i4", "f4"], false),
        "trc" => Coder::pick(rng, &["i1", "i2"], true),
        "isf" => Coder::pick(rng, &ALL[..4], true),
        "wfm" => Coder::pick(rng, &WFM, true),
        "v4.mat" => Coder::pick(rng, &MAT4, true),
        "txt" => Coder::pick(rng, &["u1"], false),
        _ => Coder::pick(rng, &ALL, true),
    };
    let (rows, style) = (if parser == "isf" { 1 } else { rng.random_range(3..12) }, rng.random());
    let values = coder.random(rng, rows);
    let bytes = match parser {
        "npy" => npy(&coder, &values, style),
        "npz" => zip(&[("arr_0.npy".to_owned(), npy(&coder, &values, style))], rng.random()),
        "trs" => trs(&coder, &values, style),
        "trc" => trc(&coder, &values),
        "wfm" => wfm(&coder, &values, style),
        "isf" => isf(&coder, &values, style),
        "v4.mat" => mat4(&coder, &values),
        "v5.mat" => mat5(&coder, &values, style),
        "cwp.zip" => zip(&project(&coder, &values), rng.random_ratio(1, 8)),
        "zarr.zip" => zip(&zarr(&coder, &values, style), false),
        "csv" => csv(&values, style),
        "txt" => hex(&values, style),
        _ => panic!("{parser} is none of {PARSERS:?}"),
    };
    Encoded { bytes, values }
}

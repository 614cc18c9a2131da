//! CUDA C++ to machine code, through NVRTC. This needs no GPU.

use std::ffi::{CStr, CString};

use cudarc::nvrtc::{result, sys};

use super::{Error, Result};

fn failed(cause: result::NvrtcError) -> Error {
    Error::Failed(cause.to_string())
}

fn major_version() -> Result<i32> {
    // SAFETY: this only tries to load the vendor's library, whose initialisers have no preconditions.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Unavailable(
            "NVIDIA's run-time compiler (libnvrtc) was not found; install the CUDA toolkit or the \
             nvidia-cuda-nvrtc wheel, and put its library folder on LD_LIBRARY_PATH"
                .into(),
        ));
    }
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is there, and the call only writes the integers.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().map_err(failed)?;
    Ok(major)
}

/// Machine code loads under an older driver than its compiler only within one major version of CUDA.
pub fn check_version(driver: i32) -> Result<()> {
    match major_version()? {
        own if (12..=driver).contains(&own) => Ok(()),
        own => Err(Error::Unavailable(format!(
            "the libnvrtc that was found is of CUDA {own}, and the driver of CUDA {driver}: put the \
             libnvrtc of CUDA {driver} on LD_LIBRARY_PATH in its place"
        ))),
    }
}

pub fn compile(source: &str, capability: i32) -> Result<Vec<u8>> {
    major_version()?;
    let source = CString::new(source).expect("kernel sources hold no NUL");
    let program = result::create_program(&source, None).map_err(failed)?;
    let options = [format!("--gpu-architecture=sm_{capability}"), "--std=c++17".into(), "--ftz=true".into()];
    // SAFETY: `program` lives until the last line, and each buffer has the size that NVRTC gave for it.
    unsafe {
        let build = || {
            if let Err(cause) = result::compile_program(program, &options) {
                let log = result::get_program_log(program).map_err(failed)?;
                return Err(Error::Failed(format!(
                    "{cause}: {}",
                    CStr::from_ptr(log.as_ptr()).to_string_lossy()
                )));
            }
            let mut size = 0;
            sys::nvrtcGetCUBINSize(program, &mut size).result().map_err(failed)?;
            let mut code = vec![0_u8; size];
            sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result().map_err(failed)?;
            Ok(code)
        };
        let code = build();
        result::destroy_program(program).map_err(failed)?;
        code
    }
}

//! CUDA's compiler, which needs neither a driver nor a GPU.

use std::ffi::CString;
use std::sync::LazyLock;

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;

use super::driver_error;
use crate::{Error, ErrorKind, Result};

/// cudarc panics on any other call where the library is missing.
pub(crate) fn check_present() -> Result<()> {
    // SAFETY: this loads NVIDIA's library, whose initialisers are sound to run.
    static PRESENT: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });
    let message = "NVRTC, which compiles the CUDA kernels, was not found; install the CUDA toolkit \
                   or Python's nvidia-cuda-nvrtc-cu12, and put its lib folder on LD_LIBRARY_PATH";
    if *PRESENT { Ok(()) } else { Err(Error::new(ErrorKind::NoDriver, message)) }
}

fn failed(error: NvrtcError) -> Error {
    driver_error(false, error)
}

/// A compiled program.
pub(crate) struct Program(sys::nvrtcProgram);

impl Program {
    /// Compiles for one compute capability, such as 90.
    pub(crate) fn compile(text: &str, capability: i32) -> Result<Self> {
        check_present()?;
        let text = CString::new(text).map_err(|error| driver_error(false, error))?;
        let program = Self(result::create_program(&text, None).map_err(failed)?);
        let target = format!("--gpu-architecture=sm_{capability}");
        // SAFETY: the program is alive.
        match unsafe { result::compile_program(program.0, &[&*target, "--fmad=false"]) } {
            Ok(()) => Ok(program),
            Err(error) => Err(driver_error(false, format!("{error}: {}", program.log()?))),
        }
    }

    /// The compiler's warnings and errors.
    pub(crate) fn log(&self) -> Result<String> {
        // SAFETY: the program is alive.
        Ok(text(&unsafe { result::get_program_log(self.0) }.map_err(failed)?))
    }

    #[cfg(test)]
    pub(crate) fn ptx(&self) -> Result<String> {
        // SAFETY: the program is alive.
        Ok(text(&unsafe { result::get_ptx(self.0) }.map_err(failed)?))
    }

    /// Machine code, which unlike PTX loads on a driver that is a little older than NVRTC.
    pub(crate) fn cubin(&self) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive.
        unsafe { sys::nvrtcGetCUBINSize(self.0, &mut len) }.result().map_err(failed)?;
        let mut code = vec![0u8; len];
        // SAFETY: `code` has the length that NVRTC asked for.
        unsafe { sys::nvrtcGetCUBIN(self.0, code.as_mut_ptr().cast()) }.result().map_err(failed)?;
        Ok(code)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is alive, and is not used again.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

fn text(characters: &[std::ffi::c_char]) -> String {
    characters.iter().take_while(|&&c| c != 0).map(|&c| char::from(c as u8)).collect()
}

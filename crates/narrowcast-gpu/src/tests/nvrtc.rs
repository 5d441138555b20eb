//! The choice of an NVRTC, and every kernel family as CUDA machine code. This needs no GPU.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use narrowcast::DType::*;
use narrowcast::{Dequantize, Function, Quantize};

use super::*;
use crate::host::nvrtc::{Abilities, Compiler, Gpu, Target, files_in_packages};
use crate::host::{Buffer, Host, Kernel};
use crate::launch::{Arguments, Grid};
use crate::nest::OPERANDS;
use crate::{DeviceInfo, optim};

const REQUIRED: &str = "NARROWCAST_REQUIRE_NVRTC";
const HOPPER: Gpu = Gpu { capability: 90, driver: (13, 0) };

/// Keeps each kernel's source, and runs nothing.
struct Recorder(Arc<Mutex<Vec<String>>>);

impl Host for Recorder {
    fn allocate(&self, _: usize) -> Result<Buffer> {
        let owner = Box::new(0u8);
        Ok(Buffer { space: (&raw const *owner).addr(), address: 0, owner })
    }
    fn clear(&self, _: &Buffer, _: Range<usize>) -> Result<()> {
        Ok(())
    }
    fn upload(&self, _: &[u8]) -> Result<Buffer> {
        unreachable!()
    }
    fn download(&self, _: &Buffer, _: usize, _: &mut [u8]) -> Result<()> {
        unreachable!()
    }
    fn copy(&self, _: (&Buffer, usize), _: (&Buffer, usize), _: usize) -> Result<()> {
        unreachable!()
    }
    fn compile(&self, program: &str) -> Result<Box<Kernel>> {
        self.0.lock().unwrap().push(program.into());
        Ok(Box::new(()))
    }
    fn launch(&self, _: &mut Kernel, _: [&Buffer; OPERANDS], _: &Arguments, _: Grid) -> Result<()> {
        Ok(())
    }
    fn wait(&self) -> Result<()> {
        Ok(())
    }
}

impl Recorder {
    fn device(programs: &Arc<Mutex<Vec<String>>>) -> Device {
        let info = DeviceInfo { id: DeviceId::Cuda(0), name: String::new(), memory: u64::MAX };
        Device::new(info, Box::new(Self(programs.clone())))
    }
}

/// A device that only compiles.
struct Bench {
    device: Device,
    programs: Arc<Mutex<Vec<String>>>,
    compiler: Compiler,
}

impl Bench {
    fn new() -> Option<Self> {
        if stand_in::is_loaded() {
            say_skipped("the stand-in generates no code for a GPU");
            return None;
        }
        let compiler = or_skip(Compiler::find(HOPPER), is_set(REQUIRED))?;
        let programs = Arc::default();
        Some(Self { device: Recorder::device(&programs), programs, compiler })
    }

    fn tensor(&self, dtype: DType, shape: &[usize]) -> DeviceTensor {
        self.device.zeros(dtype, shape).unwrap()
    }

    /// Returns the PTX, after checking that the assembler spilled no register.
    fn compile(&self, text: &str) -> String {
        self.compile_with_last_parameter(text, OPERANDS, size_of::<Arguments>())
    }

    fn compile_with_last_parameter(&self, text: &str, number: usize, bytes: usize) -> String {
        let program = self.compiler.compile_with(text, &[c"--ptxas-options=-v"]).unwrap();
        let (log, ptx) = (program.log().unwrap(), program.ptx().unwrap());
        assert!(!log.contains("warning") && log.contains(" registers"), "{log}");
        let mut spills = log.lines().filter(|line| line.contains("spill"));
        assert!(
            spills.all(|line| line.contains(" 0 bytes spill stores, 0 bytes spill loads")),
            "{log}"
        );
        assert!(program.code().unwrap().starts_with(b"\x7fELF"));
        assert!(ptx.contains(".entry nc_kernel("));
        // The host's arguments and the kernel's have one size.
        assert!(ptx.contains(&format!("nc_kernel_param_{number}[{bytes}]")));
        assert!(!ptx.contains(".ftz") && !ptx.contains(".f64"), "{ptx}");
        // Only an instruction with a rounding mode is safe from being fused later.
        assert!(!ptx.contains("mul.f32") && !ptx.contains("add.f32"), "{ptx}");
        if is_set("NARROWCAST_GPU_SHOW_CODE") {
            println!("{log}\n{ptx}");
        }
        ptx
    }

    /// The PTX of the kernels that were needed since the last call and whose source has `mark`.
    fn compiled(&self, mark: &str) -> Vec<String> {
        let programs = std::mem::take(&mut *self.programs.lock().unwrap());
        let marked = programs.iter().filter(|program| program.contains(mark));
        let compiled: Vec<_> = marked.map(|program| self.compile(program)).collect();
        assert!(!compiled.is_empty(), "no kernel has {mark}");
        compiled
    }

    /// Checks that the widest operands of the one new kernel move 16 bytes at a time, that nothing
    /// else is narrower than its share, and that all values stay in registers.
    fn check_vectors(&self, inputs: &[DType], out: DType) {
        let ptx = &self.compiled("#define NC_LANES")[0];
        assert!(!ptx.contains(".local"), "{ptx}");
        let ptx = quick_way(ptx);
        let bits = |dtype: &DType| dtype.bits() as usize;
        let lanes = 128 / inputs.iter().chain([&out]).map(bits).max().unwrap().max(8);
        let mut expected: Vec<_> = inputs.iter().map(|dtype| bits(dtype) * lanes).collect();
        expected.sort_unstable();
        expected.dedup();
        assert_eq!(widths(ptx, "ld.global"), expected, "{ptx}");
        assert_eq!(widths(ptx, "st.global"), [bits(&out) * lanes], "{ptx}");
    }
}

/// An element-wise kernel up to its first loop, which takes the vectors that hold extreme values.
fn quick_way(ptx: &str) -> &str {
    ptx.split(".entry").nth(1).unwrap().split("nounroll").next().unwrap()
}

/// The different numbers of bits that such instructions move, as in `ld.global.v4.u32`.
fn widths(ptx: &str, access: &str) -> Vec<usize> {
    let mut widths: Vec<usize> = (ptx.split_whitespace().filter(|word| word.starts_with(access)))
        .map(|word| word.split('.').filter_map(|part| part[1..].parse::<usize>().ok()).product())
        .collect();
    widths.sort_unstable();
    widths.dedup();
    widths
}

#[test]
fn casts_and_copies() {
    let Some(bench) = Bench::new() else { return };
    for (side, mark) in [(4, "nc_kernel"), (1023, "#define NC_TILE")] {
        let [src, dst] = [(); 2].map(|()| bench.tensor(F32, &[side, side]));
        let src = src.transpose(0, 1).unwrap();
        bench.device.cast(&Cast::new(), &src, &dst).unwrap();
        bench.device.copy(&src, &dst).unwrap();
        for ptx in bench.compiled(mark) {
            assert!(!ptx.contains(".local"), "{ptx}");
            assert_eq!(ptx.contains("ld.shared"), side > 4, "{ptx}");
        }
    }
    let [src, dst] = [Bf16, E4M3].map(|dtype| bench.tensor(dtype, &[1024, 1024]));
    bench.device.cast(&Cast::new(), &src.transpose(0, 1).unwrap(), &dst).unwrap();
    bench.check_vectors(&[Bf16], E4M3);
    for (from, to, rounding, overflow) in cast::SPECIALISED {
        let cast = Cast::new().rounding(rounding).overflow(overflow);
        bench
            .device
            .cast(&cast, &bench.tensor(from, &[LARGE]), &bench.tensor(to, &[LARGE]))
            .unwrap();
        bench.check_vectors(&[from], to);
    }
}

#[test]
fn arithmetic_and_math() {
    let Some(bench) = Bench::new() else { return };
    let products = multiply::SPECIALISED.map(|([a, b, to], scale, rounding)| {
        (Call::Multiply(Multiply::new().scale(scale).rounding(rounding)), vec![a, b], to)
    });
    let others = arithmetic::SPECIALISED.map(|(formula, types, to, rounding)| {
        let types = types[..if formula.is_some() { 2 } else { 3 }].to_vec();
        (arithmetic::call(formula, rounding, Overflow::Standard), types, to)
    });
    let math = Function::ALL.iter().map(|&function| {
        (Call::Math(Math::new(function)), vec![F16], function.output(F16).unwrap())
    });
    let calls: Vec<_> = products.into_iter().chain(others).chain(math).collect();
    let run = |(call, types, to): &(Call, Vec<DType>, DType), len| {
        let inputs: Vec<_> = types.iter().map(|&dtype| bench.tensor(dtype, &[len])).collect();
        call.on_device(&inputs, &bench.tensor(*to, &[len])).unwrap();
    };
    calls.iter().for_each(|call| run(call, 8));
    for ptx in bench.compiled("nc_kernel") {
        assert!(!ptx.contains(".local"), "{ptx}");
    }
    for call in &calls {
        run(call, LARGE);
        bench.check_vectors(&call.1, call.2);
    }
}

#[test]
fn quantizing() {
    let Some(bench) = Bench::new() else { return };
    let device = &bench.device;
    for shape in [[2, 32], quantize::LARGE_MATRIX] {
        for (scheme, rule, dtype, rounding, decodes) in quantize::SPECIALISED {
            let (job, src) = (
                Quantize::new(scheme).scale_rule(rule).rounding(rounding),
                bench.tensor(dtype, &shape),
            );
            let (codes, scales, global) =
                quantize::parts(device, (scheme, &shape), |dtype, shape| {
                    bench.tensor(dtype, shape)
                });
            device.quantize(&job, &src, &codes, &scales, global.as_ref()).unwrap();
            if shape[0] == 2 {
                continue;
            }
            if decodes {
                device.fake_quantize(&job, &src, &src).unwrap();
            }
            for ptx in bench.compiled("#define NC_READ_LANES") {
                // The narrower accesses are those of the scales.
                assert_eq!(widths(&ptx, "ld.global").last(), Some(&128), "{ptx}");
                assert!(widths(&ptx, "st.global").last().is_none_or(|&bits| bits >= 64), "{ptx}");
                assert!(!ptx.contains(".local"), "{ptx}");
            }
            device
                .dequantize(&Dequantize::new(scheme), &codes, &scales, global.as_ref(), &src)
                .unwrap();
            let ptx = &bench.compiled("#define NC_LANES")[0];
            assert_eq!(widths(quick_way(ptx), "st.global"), [128], "{ptx}");
            assert!(!ptx.contains(".local"), "{ptx}");
        }
        if shape[0] == 2 {
            assert_eq!(bench.compiled("nc_kernel").len(), 6);
        }
    }
}

#[test]
fn an_optimizers_step() {
    let Some(bench) = Bench::new() else { return };
    let text = crate::source::program(&optim::KERNEL);
    let ptx = bench.compile_with_last_parameter(&text, 0, size_of::<optim::Batch>());
    assert!(ptx.contains("div.rn.f32") && ptx.contains("sqrt.rn.f32"), "{ptx}");
    for unwanted in [".local", ".approx", "fma.", "sub.f32"] {
        assert!(!ptx.contains(unwanted), "{unwanted}: {ptx}");
    }
    assert_eq!(widths(&ptx, "ld.global"), [16, 32, 128], "{ptx}");
    assert_eq!(widths(&ptx, "st.global"), [16, 32, 128], "{ptx}");
}

#[test]
fn a_users_kernel() {
    let Some(bench) = Bench::new() else { return };
    bench.compile(&user_kernel::program());
    let error = bench.compiler.compile("no program").err().unwrap();
    assert!(error.to_string().contains("no program"), "{error}");
}

#[test]
fn the_first_compiler_that_fits_is_chosen() {
    let choose = |capability, driver, installed: &[(i32, i32)]| {
        let found = installed.iter().map(|&version| {
            let architectures = match version {
                (13, _) => vec![75, 80, 86, 89, 90, 100, 120],
                (12, 8..) => vec![50, 52, 61, 70, 75, 80, 86, 89, 90, 100, 120],
                _ => vec![50, 52, 61, 70, 75, 80, 86, 89, 90],
            };
            (version, Abilities { version, architectures })
        });
        Gpu { capability, driver }.choose(found)
    };
    let both = [(13, 0), (12, 9)];
    let cases = [
        (choose(90, (13, 0), &both), (13, 0), Target::Machine(90)),
        (choose(90, (12, 4), &both), (12, 9), Target::Machine(90)),
        (choose(70, (13, 0), &both), (12, 9), Target::Machine(70)),
        (choose(121, (13, 0), &both), (13, 0), Target::Machine(120)),
        (choose(120, (12, 9), &[(12, 4), (12, 8)]), (12, 8), Target::Machine(120)),
        (choose(120, (12, 9), &[(13, 0), (12, 4)]), (12, 4), Target::Ptx(90)),
    ];
    for (chosen, version, target) in cases {
        assert_eq!(chosen.unwrap(), (version, target));
    }
    let refusals = [
        (choose(61, (13, 0), &[(13, 0)]), "NVRTC 13.0 no longer compiles for this GPU"),
        (choose(61, (13, 0), &[(13, 0)]), "`pip install nvidia-cuda-nvrtc-cu12`"),
        (choose(86, (12, 2), &[(13, 0)]), "NVRTC 13.0 needs a newer driver"),
        (choose(86, (12, 2), &[]), "`pip install nvidia-cuda-nvrtc-cu12`"),
        (choose(86, (13, 1), &[]), "`pip install nvidia-cuda-nvrtc`"),
    ];
    for (refusal, words) in refusals {
        assert_fails(refusal, ErrorKind::NoDriver, words);
    }
}

/// `NARROWCAST_TEST_PACKAGES` lists folders in which pip has installed NVRTC 13 and then 12.
#[test]
fn pips_compilers_serve_old_and_new_gpus() {
    let Some(folders) = std::env::var_os("NARROWCAST_TEST_PACKAGES") else {
        assert!(!is_set(REQUIRED));
        return say_skipped("NARROWCAST_TEST_PACKAGES is not set");
    };
    let files = files_in_packages(&std::env::split_paths(&folders).collect::<Vec<PathBuf>>());
    let cases = [
        (HOPPER, Target::Machine(90), "release 13"),
        (Gpu { capability: 90, driver: (12, 4) }, Target::Machine(90), "release 12"),
        (Gpu { capability: 52, driver: (13, 0) }, Target::Machine(52), "release 12"),
        (Gpu { capability: 70, driver: (13, 0) }, Target::Machine(70), "release 12"),
    ];
    let programs = Arc::default();
    let tensor = Recorder::device(&programs).zeros(F32, [2]).unwrap();
    tensor.device().multiply(&Multiply::new(), &tensor, &tensor, &tensor).unwrap();
    let text = programs.lock().unwrap().remove(0);
    for (gpu, target, release) in cases {
        let compiler = Compiler::among(&files, gpu).unwrap();
        let program = compiler.compile(&text).unwrap();
        assert_eq!(compiler.target, target);
        assert!(program.ptx().unwrap().contains(release), "{gpu:?}");
        assert!(program.code().unwrap().starts_with(b"\x7fELF"));
    }
    let unborn = Compiler::among(&files, Gpu { capability: 990, driver: (99, 0) }).unwrap();
    assert!(unborn.compile(&text).unwrap().code().unwrap().ends_with(b"\n\0"));
}

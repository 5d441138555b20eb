//! Every kernel family as CUDA machine code for sm_90. This needs NVRTC and no GPU.

use narrowcast::DType::*;
use narrowcast::{Function, Layout, backend};

use super::*;
use crate::host::nvrtc::{Program, check_present};
use crate::launch::Work;
use crate::task::Operation;

fn has_nvrtc() -> bool {
    or_skip(check_present(), is_set("NARROWCAST_REQUIRE_NVRTC")).is_some()
}

/// Returns the PTX.
fn compile(text: &str) -> String {
    let program = Program::compile(text, 90).unwrap();
    assert_eq!(program.log().unwrap(), "");
    assert!(program.cubin().unwrap().starts_with(b"\x7fELF"));
    let ptx = program.ptx().unwrap();
    assert!(ptx.contains(".entry nc_kernel("));
    for unwanted in ["fma.", ".ftz", ".f64"] {
        assert!(!ptx.contains(unwanted), "{unwanted} in {ptx}");
    }
    ptx
}

/// Compiles the kernel that does the bulk of `work`.
fn check(work: Work, in_vectors: bool) {
    let mut variants = Vec::new();
    work.launches(&mut |launch| {
        variants.push(launch.variant.clone());
        Ok(())
    })
    .unwrap();
    let ptx = compile(&crate::source::program(&variants[0]));
    // The host's arguments and the kernel's have one size, and nothing is copied to the stack.
    assert!(ptx.contains(&format!("nc_kernel_param_3[{}]", size_of::<crate::launch::Arguments>())));
    assert!(!ptx.contains(".local"), "{ptx}");

    let moves_16_bytes = |access: &str| {
        let wide =
            |line: &str| ["v4.u32", "v4.b32", "v4.f32"].iter().any(|kind| line.contains(kind));
        let mut lines = ptx.lines().filter(|line| line.contains(access));
        lines.all(wide) && ptx.contains(access)
    };
    let inputs = work.job.inputs.iter().map(|input| input.dtype.bits());
    let (narrowest, out) = (inputs.clone().min().unwrap(), work.job.output.dtype.bits());
    let widest = inputs.max().unwrap().max(out);
    assert_eq!(moves_16_bytes("ld.global"), in_vectors && narrowest == widest, "{ptx}");
    assert_eq!(moves_16_bytes("st.global"), in_vectors && out == widest, "{ptx}");
}

fn row(dtype: DType, len: usize) -> Layout {
    Layout::new(dtype, [len]).unwrap()
}

#[test]
fn casts_and_copies() {
    if !has_nvrtc() {
        return;
    }
    for (from, to, rounding, overflow) in cast::SPECIALISED {
        let cast = Cast::new().rounding(rounding).overflow(overflow);
        let job = backend::plan_cast(&cast, &row(from, LARGE), &row(to, LARGE)).unwrap();
        check(Work::new(Operation::Cast, job), true);
    }
    for operation in [Operation::Cast, Operation::Copy] {
        for side in [4, 1024] {
            let dst = Layout::new(F32, [side, side]).unwrap();
            let src = dst.clone().transpose(0, 1).unwrap();
            check(
                Work::new(operation, backend::plan_cast(&Cast::new(), &src, &dst).unwrap()),
                false,
            );
        }
    }
}

#[test]
fn multiply_and_math() {
    if !has_nvrtc() {
        return;
    }
    let cases = multiply::SPECIALISED.map(|case| (case, LARGE));
    for ((types, scale, rounding), len) in cases.into_iter().chain([(cases[0].0, 8)]) {
        let [a, b, dst] = types.map(|dtype| row(dtype, len));
        let multiply = Multiply::new().scale(scale).rounding(rounding);
        let job = backend::plan_multiply(&multiply, &a, &b, &dst).unwrap();
        check(Work::new(Operation::Multiply, job), len == LARGE);
    }
    let cases = Function::ALL.iter().map(|&function| (function, LARGE));
    for (function, len) in cases.chain([(Function::Exp, 8)]) {
        let dst = row(function.output(F16).unwrap(), len);
        let (_, job) = backend::plan_math(&Math::new(function), &row(F16, len), &dst).unwrap();
        check(Work { operation: Operation::Math, function: Some(function), job }, len == LARGE);
    }
}

#[test]
fn a_users_kernel() {
    if has_nvrtc() {
        compile(&user_kernel::program());
        let error = Program::compile("no program", 90).err().unwrap();
        assert!(error.to_string().contains("no program"), "{error}");
    }
}

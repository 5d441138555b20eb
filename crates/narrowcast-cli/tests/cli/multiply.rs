use std::io::Cursor;

use png::BitDepth::{Eight, One, Sixteen};
use png::ColorType::{self, Grayscale, GrayscaleAlpha, Indexed, Rgb, Rgba};
use png::{BitDepth, Info};
use serde_json::json;

use crate::support::{Scratch, array, assert_mentions, floats};

/// Two pixels of a photo, and what a mask of 255 and 128 makes of them.
const PHOTO: [u8; 6] = [10, 20, 30, 200, 101, 255];
const MASKED: [u8; 6] = [10, 20, 30, 100, 51, 128];

/// An image two pixels wide and one high, unless `adjust` says otherwise.
fn image_with(
    colour: ColorType,
    depth: BitDepth,
    data: &[u8],
    adjust: impl FnOnce(&mut Info),
) -> Vec<u8> {
    let (mut file, mut info) = (Vec::new(), Info::with_size(2, 1));
    (info.color_type, info.bit_depth) = (colour, depth);
    adjust(&mut info);
    let mut writer = png::Encoder::with_info(&mut file, info).unwrap().write_header().unwrap();
    if data.is_empty() {
        writer.write_chunk(png::chunk::IDAT, &[0]).unwrap();
    } else {
        writer.write_image_data(data).unwrap();
    }
    drop(writer);
    file
}

fn image(colour: ColorType, depth: BitDepth, data: &[u8]) -> Vec<u8> {
    image_with(colour, depth, data, |_| ())
}

fn with_palette(palette: &'static [u8], alpha: Option<&'static [u8]>) -> Vec<u8> {
    image_with(Indexed, Eight, &[0, 1], |info| {
        (info.palette, info.trns) = (Some(palette.into()), alpha.map(Into::into));
    })
}

fn decode(file: Vec<u8>) -> (Info<'static>, Vec<u8>) {
    let mut reader = png::Decoder::new(Cursor::new(file)).read_info().unwrap();
    let mut data = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut data).unwrap();
    (reader.info().clone(), data)
}

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("photo.png", image(Rgb, Eight, &PHOTO));
    scratch.write("mask.png", image(Grayscale, Eight, &[255, 128]));
    scratch
}

#[track_caller]
fn assert_image(scratch: &Scratch, arguments: &str, colour: ColorType, data: &[u8]) {
    scratch.ok(&format!("multiply {arguments} out.png --force"));
    let (info, got) = decode(scratch.read("out.png"));
    assert_eq!((info.color_type, &got[..]), (colour, data), "{arguments}");
}

#[track_caller]
fn assert_array(scratch: &Scratch, arguments: &str, header: [&str; 2], data: &[u8]) {
    scratch.ok(&format!("multiply {arguments} out.npy --force"));
    let (got_header, got) = scratch.load_npy("out.npy");
    assert_mentions(&got_header, &header);
    assert_eq!(got, data, "{arguments}");
}

#[test]
fn a_mask_gives_one_result_however_it_was_saved() {
    let scratch = scratch();
    for (name, mask) in [
        ("grey.PNG", image(Grayscale, Eight, &[255, 128])),
        ("opaque.png", image(GrayscaleAlpha, Eight, &[255, 255, 128, 255])),
        ("colour.png", image(Rgb, Eight, &[255, 255, 255, 128, 128, 128])),
        ("rgba.png", image(Rgba, Eight, &[255, 255, 255, 255, 128, 128, 128, 255])),
        ("palette.png", with_palette(&[255, 255, 255, 128, 128, 128], None)),
        ("plane.npy", array("'|u1'", "(1, 2)", &[255, 128])),
        ("channel.npy", array("'|u1'", "(1, 2, 1)", &[255, 128])),
        ("float.npy", array("'<f4'", "(1, 2)", &floats(&[2], &[255.0, 128.0]).data)),
    ] {
        scratch.write(name, mask);
        assert_image(&scratch, &format!("photo.png {name} --scale 1/255"), Rgb, &MASKED);
    }
    assert_image(&scratch, "opaque.png photo.png --scale 1/255", Rgb, &MASKED);
    assert_image(&scratch, "mask.png palette.png --scale 1/255", Grayscale, &[255, 64]);

    scratch.write("one-bit.png", image(Grayscale, One, &[0b1000_0000]));
    assert_image(&scratch, "photo.png one-bit.png --scale 1/255", Rgb, &[10, 20, 30, 0, 0, 0]);
    scratch.write("bool.npy", array("'|b1'", "(1, 2)", &[1, 0]));
    assert_image(&scratch, "photo.png bool.npy", Rgb, &[10, 20, 30, 0, 0, 0]);
}

#[test]
fn a_mask_three_pixels_wide_is_not_taken_for_channels() {
    let scratch = Scratch::new();
    let square = |info: &mut Info| (info.width, info.height) = (3, 3);
    scratch.write("ones.png", image_with(Rgb, Eight, &[1; 27], square));
    scratch.write("mask.npy", array("'|u1'", "(3, 3)", &[0, 1, 2, 3, 4, 5, 6, 7, 8]));
    assert_image(&scratch, "ones.png mask.npy", Rgb, &(0..27).map(|i| i / 3).collect::<Vec<_>>());
}

#[test]
fn sixteen_bit_samples_keep_their_order_and_depth() {
    let scratch = scratch();
    scratch.write("deep.png", image(Grayscale, Sixteen, &[0x12, 0x34, 0xff, 0xff]));
    assert_image(&scratch, "deep.png mask.png --scale 1/255", Grayscale, &[0x12, 0x34, 0x80, 0x80]);
    assert_image(&scratch, "mask.png deep.png --scale 1/65535 --to u8", Grayscale, &[18, 128]);
    assert_array(&scratch, "deep.png 1", ["<u2", "(1, 2)"], &[0x34, 0x12, 0xff, 0xff]);
}

#[test]
fn transparency_is_kept_and_not_multiplied() {
    let scratch = scratch();
    scratch.write("rgba.png", image(Rgba, Eight, &[10, 20, 30, 7, 200, 101, 255, 200]));
    scratch.write("palette.png", with_palette(&PHOTO, Some(&[7, 200])));
    let masked = [10, 20, 30, 7, 100, 51, 128, 200];
    assert_image(&scratch, "rgba.png mask.png --scale 1/255", Rgba, &masked);
    assert_image(&scratch, "mask.png palette.png --scale 1/255", Rgba, &masked);

    scratch.write("veil.png", image(GrayscaleAlpha, Eight, &[255, 255, 128, 51]));
    let veiled = [10, 20, 30, 7, 100, 51, 128, 40];
    assert_image(&scratch, "rgba.png veil.png --scale 1/255", Rgba, &veiled);
    assert_image(&scratch, "veil.png 0.25 --rounding down", GrayscaleAlpha, &[63, 255, 32, 51]);
    let deep = [1, 254, 255, 255, 1, 0, 51, 51];
    assert_image(&scratch, "veil.png 2 --to u16", GrayscaleAlpha, &deep);
    let fractions = floats(&[4], &[255.0, 1.0, 128.0, 51.0 * (1.0 / 255.0)]).data;
    assert_array(&scratch, "veil.png 1 --to f32", ["<f4", "(1, 2, 2)"], &fractions);
}

#[test]
fn the_picture_keeps_its_colour_space_and_orientation() {
    let scratch = scratch();
    let tagged = image_with(Rgb, Eight, &PHOTO, |info| {
        info.icc_profile = Some(b"a profile".into());
        info.exif_metadata = Some(b"MM\0*".into());
        info.source_gamma = Some(png::ScaledFloat::from_scaled(100_000));
    });
    scratch.write("tagged.png", &tagged);
    assert_image(&scratch, "mask.png tagged.png --scale 1/255", Rgb, &MASKED);
    let tags = |(info, _): (Info<'static>, _)| (info.gamma(), info.icc_profile, info.exif_metadata);
    assert_eq!(tags(decode(scratch.read("out.png"))), tags(decode(tagged)));
}

#[test]
fn an_exif_rotation_is_pointed_out() {
    let scratch = scratch();
    let cases: [(&[u8], _); 3] = [
        (
            b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0",
            Some("turned clockwise by 90"),
        ),
        (b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x03\0\0\0", Some("turned by 180")),
        (b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x01\0\0\0", None),
    ];
    for (exif, turn) in cases {
        let image = image_with(Rgb, Eight, &PHOTO, |info| info.exif_metadata = Some(exif.into()));
        scratch.write("turned.png", image);
        if turn.is_some() {
            scratch.refuses("multiply turned.png mask.png new.png", &["turned.png", "upright"]);
        }
        for (output, fate) in [("out.png", "keeps"), ("out.npy", "lacks")] {
            let run = scratch.run(&format!("multiply turned.png 1 {output} --force"));
            assert_eq!((run.status, run.stderr.is_empty()), (0, turn.is_none()));
            turn.inspect(|turn| assert_mentions(&run.stderr, &["turned.png", turn, fate]));
        }
    }
}

#[test]
fn a_colour_profile_that_is_left_out_is_pointed_out() {
    let scratch = scratch();
    let profile = vec![0; (64 << 20) + 1];
    scratch.write(
        "in.png",
        image_with(Rgb, Eight, &PHOTO, |info| info.icc_profile = Some(profile.into())),
    );
    let run = scratch.run("multiply in.png 1 out.png");
    assert_mentions(&run.stderr, &["in.png", "colour profile is left out", "64 MiB"]);
}

#[test]
fn arrays_broadcast_round_and_overflow_as_asked() {
    let scratch = scratch();
    scratch.write("column.npy", array("'|u1'", "(2, 1)", &[3, 255]));
    scratch.write("row.npy", array("'>i2'", "(2,)", &[0, 1, 0, 255]));
    let words = |values: [i16; 4]| values.map(i16::to_le_bytes).concat();
    for (options, expected) in [
        ("", [3, 765, 255, 32767]),
        (" --overflow wrap", [3, 765, 255, -511]),
        (" --scale 1/2", [2, 382, 128, 32512]),
        (" --scale -1/2 --rounding down", [-2, -383, -128, -32513]),
    ] {
        let arguments = format!("column.npy row.npy{options}");
        assert_array(&scratch, &arguments, ["<i2", "(2, 2)"], &words(expected));
    }
    assert_array(&scratch, "2/3 column.npy --to u8", ["|u1", "(2, 1)"], &[2, 170]);
    assert_array(&scratch, "column.npy 0.5", ["<f4", "(2, 1)"], &floats(&[2], &[1.5, 127.5]).data);
    assert_array(&scratch, "column.npy 2", ["|u1", "(2, 1)"], &[6, 255]);
    assert_array(
        &scratch,
        "column.npy -0.5 --to bf16",
        ["bf16", "(2, 1)"],
        &[0xc0, 0xbf, 0xff, 0xc2],
    );

    for factors in ["column.npy -1/2", "-1/2 column.npy", "column.npy -.5", "-5e-1 column.npy"] {
        let line = format!("--to bf16 {factors}");
        assert_array(&scratch, &line, ["bf16", "(2, 1)"], &[0xc0, 0xbf, 0xff, 0xc2]);
    }
    scratch.refuses("multiply --scal=0.5 column.npy 2 new.npy", &["--scal=0.5", "no such option"]);

    scratch.write("gains.npy", array("'|u1'", "(3,)", &[2, 1, 0]));
    assert_image(&scratch, "photo.png gains.npy", Rgb, &[20, 20, 0, 255, 101, 0]);
    scratch.write("bytes.npy", array("'<V1'", "()", &[0x38]));
    assert_array(&scratch, "bytes.npy 2 --from e4m3", ["e4m3", "()"], &[0x40]);
    scratch.write("empty.npy", array("'|u1'", "(0, 3)", &[]));
    assert_array(&scratch, "empty.npy gains.npy", ["|u1", "(0, 3)"], &[]);
}

#[test]
fn stochastic_bits_follow_the_seed_alone() {
    let scratch = Scratch::new();
    scratch.write("ones.npy", array("'|u1'", "(1000, 1000)", &vec![1; 1_000_000]));
    let run = |options| {
        scratch.ok(&format!(
            "multiply ones.npy 0.25 out.npy --to u8 --force --rounding stochastic {options}"
        ));
        scratch.load_npy("out.npy").1
    };
    let first = run("--threads 1");
    assert!((248_000..252_000).contains(&first.iter().filter(|&&sample| sample == 1).count()));
    assert!(first == run("--threads 3 --seed 0") && first != run("--seed 1"));
}

#[test]
fn every_device_gives_the_bytes_of_the_cpu() {
    let scratch = scratch();
    let pixels: Vec<u8> = (0..=255).collect();
    scratch.write("rgba.png", image_with(Rgba, Eight, &pixels, |info| info.height = 32));
    scratch.refuses("multiply rgba.png 2 out.png --device opencl:99", &["error: "]);
    for device in scratch.json("info")["devices"].as_array().unwrap() {
        for operands in ["rgba.png mask.png --scale 1/255", "0.3 rgba.png"] {
            let line = format!("multiply {operands} out.png --force --rounding stochastic");
            scratch.ok(&line);
            let on_cpu = scratch.read("out.png");
            scratch.ok(&format!("{line} --device {}", device["id"].as_str().unwrap()));
            assert!(scratch.read("out.png") == on_cpu, "{device} {operands}");
        }
    }
}

#[test]
fn the_result_is_described() {
    let scratch = scratch();
    assert_eq!(
        scratch.json("multiply photo.png mask.png out.png --scale 0.5"),
        json!({"output": "out.png", "to": "u8", "shape": [1, 2, 3], "scale": 0.5, "alpha": false})
    );
    let run = scratch.run("multiply photo.png mask.png out.npy");
    assert_eq!(run.stdout, "wrote out.npy: u8 [1, 2, 3]\n");
}

#[test]
fn without_a_scale_a_masks_white_keeps_a_pixel() {
    let scratch = scratch();
    scratch.write("deep.png", image(Grayscale, Sixteen, &[0xff, 0xff, 0x80, 0x80]));
    scratch.write("labels.png", image(Grayscale, Eight, &[1, 0]));
    assert_image(&scratch, "photo.png mask.png", Rgb, &MASKED);
    assert_image(&scratch, "deep.png photo.png", Rgb, &MASKED);
    assert_image(&scratch, "photo.png labels.png", Rgb, &[10, 20, 30, 0, 0, 0]);
    assert_image(&scratch, "photo.png mask.png --scale 1", Rgb, &[255; 6]);
}

#[test]
fn numbers_and_wide_arrays_keep_their_values() {
    let scratch = scratch();
    let unit = floats(&[2], &[1.0, 128.0 * (1.0 / 255.0)]).data;
    assert_array(&scratch, "mask.png 1/255", ["<f4", "(1, 2)"], &unit);
    scratch.write("one.npy", array("'<f8'", "()", &1f64.to_le_bytes()));
    for operands in ["one.npy 0.1", "one.npy 1 --scale 0.1"] {
        assert_array(&scratch, operands, ["<f8", "()"], &0.1f64.to_le_bytes());
    }
    scratch.write("tiny.npy", array("'<f4'", "()", &2f32.powi(-100).to_le_bytes()));
    let large = (2f64.powi(-100) * 1e50) as f32;
    assert_array(&scratch, "tiny.npy 1e50", ["<f4", "()"], &large.to_le_bytes());
}

#[test]
fn bad_files_are_refused() {
    let scratch = scratch();
    let photo = scratch.read("photo.png");
    let mut corrupt = photo.clone();
    corrupt[photo.len() - 20] ^= 1;
    let huge =
        image_with(Rgba, Sixteen, &[], |info| (info.width, info.height) = (1 << 30, 1 << 30));
    let animated = image_with(Rgb, Eight, &PHOTO, |info| {
        info.animation_control = Some(png::AnimationControl { num_frames: 2, num_plays: 0 });
        info.frame_control = Some(png::FrameControl { width: 2, height: 1, ..Default::default() });
    });
    for (name, file, message) in [
        ("cut.png", photo[..50].to_vec(), "cut short"),
        ("corrupt.png", corrupt, "not a valid PNG"),
        ("jpeg.png", b"\xff\xd8\xff\xe0\0\x10JFIF".to_vec(), "save it as PNG"),
        ("pointer.png", b"version https://git-lfs".to_vec(), "git lfs pull"),
        ("huge.png", huge, "limit of 268435456"),
        ("animated.png", animated, "animated"),
        ("photo.jpg", photo, ".npy and .png"),
        ("other-size.npy", array("'|u1'", "(2, 2)", &[0; 4]), "[1, 2, 3] and [2, 2]"),
    ] {
        scratch.write(name, file);
        scratch.refuses(&format!("multiply photo.png {name} out.png"), &[name, message]);
    }
    scratch.refuses("multiply missing.png 2 out.png", &["missing.png", "no such file"]);
}

#[test]
fn bad_requests_are_refused() {
    let scratch = scratch();
    scratch.write("column.npy", array("'<u2'", "(40000, 1)", &[0; 80_000]));
    scratch.write("row.npy", array("'|i1'", "(40000,)", &[0; 40_000]));
    scratch.write("one.npy", array("'<u8'", "()", &[1; 8]));
    for (arguments, message) in [
        ("photo.png 0,5 out.png", "neither a file nor a number"),
        ("photo.png 2 out.png --scale 1/0", "finite"),
        ("photo.png 2 out.png --to bf16", "--to u8"),
        ("photo.png 2 out.npy --seed 3", "--rounding stochastic"),
        ("photo.png 2 out.npy --to f16 --overflow wrap", "wrap"),
        ("photo.png 2 out.jpg", ".npy and .png"),
        ("photo.png 2 mask.png", "--force"),
        ("photo.png 2 photo.png --force", "replace the input"),
        ("row.npy 2 out.png --to u8", "[40000]"),
        ("row.npy one.npy out.npy", "--to"),
        ("column.npy row.npy out.npy", "[40000, 40000]"),
    ] {
        scratch.refuses(&format!("multiply {arguments}"), &[message]);
    }
}

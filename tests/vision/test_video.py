import os
import sys

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.footage import backdrop, write_video
from crossface.errors import ImageError
from crossface.vision.video import Video, clock, is_video

WALL = backdrop((96, 64))
FRAMES = [np.roll(WALL, 2 * number, axis=1) for number in range(50)]
CODECS = {"mp4": "libx264", "mov": "libx264", "mkv": "libx264", "avi": "mjpeg", "ts": "libx264"}
CODECS |= {"webm": "libvpx", "mpg": "mpeg2video", "wmv": "wmv2", "flv": "flv", "h264": "libx264"}


def write(path):
    if path.suffix[1:] in CODECS:
        return write_video(path, FRAMES, codec=CODECS[path.suffix[1:]])
    first, *rest = map(Image.fromarray, FRAMES)
    first.save(path, save_all=True, append_images=rest, duration=40)
    return path


def differ(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("suffix", [*CODECS, "gif", "png", "webp"])
def test_every_usual_format_gives_its_frames_and_times(suffix, tmp_path):
    path = write(tmp_path / f"clip.{suffix}")
    video = Video(path)
    frames = list(video.frames())
    assert [frame.number for frame in frames] == list(range(50))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(50) / 25, abs=0.002)
    for frame in frames[:48:7]:
        assert np.argmin([differ(frame.pixels, each) for each in FRAMES[:48]]) == frame.number
    assert not video.damage
    assert is_video(path)
    assert is_video(path.read_bytes())
    assert len(list(Video(path.read_bytes()).frames())) == 50


def test_without_its_extra_a_video_names_it_and_an_animation_is_read(tmp_path, monkeypatch):
    clip, animation = (write(tmp_path / name) for name in ("clip.mp4", "clip.gif"))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImageError, match="'video' extra"):
        list(Video(clip).frames())
    assert len(list(Video(animation).frames())) == 50


def test_an_interval_skips_frames_but_not_the_last(tmp_path):
    frames = Video(write(tmp_path / "clip.mp4")).frames(0.39)
    assert [frame.number for frame in frames] == [0, 10, 20, 30, 40, 49]


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "webp", "avif", "tif"])
def test_a_still_image_is_no_video(suffix, tmp_path):
    Image.fromarray(WALL).save(path := tmp_path / f"still.{suffix}")
    assert not any(map(is_video, (path, path.read_bytes(), WALL, tmp_path, tmp_path / "missing")))


def test_a_pipe_is_not_read_to_see_what_it_is(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert not is_video(tmp_path / "pipe")


def test_frames_are_turned_and_stretched_as_a_player_would(tmp_path):
    turned = next(Video(write_video(tmp_path / "phone.mp4", FRAMES, rotation=-90)).frames())
    assert differ(turned.pixels, np.rot90(WALL, -1)) < 8
    wide = next(Video(write_video(tmp_path / "recorder.mp4", FRAMES, stretch=2)).frames())
    assert wide.pixels.shape == (64, 192, 3)


@pytest.mark.parametrize("suffix", ["mkv", "avi", "flv", "gif", "png"])
def test_a_cut_file_gives_what_was_read_and_says_so(suffix, tmp_path):
    whole = write(tmp_path / f"clip.{suffix}").read_bytes()
    video = Video(whole[: len(whole) * 2 // 3])
    frames = list(video.frames())
    assert 0 < len(frames) < 45
    assert differ(frames[0].pixels, WALL) < 8
    assert f"cut or damaged; what could be read, up to {clock(frames[-1].time)}" in video.damage


def test_reading_goes_on_past_damage(tmp_path):
    data = bytearray(write_video(tmp_path / "clip.mov", FRAMES, codec="mjpeg").read_bytes())
    data[len(data) // 3 : len(data) // 2] = bytes(len(data) // 2 - len(data) // 3)
    video = Video(bytes(data))
    frames = list(video.frames())
    assert len(frames) < 50
    assert frames[-1].time == pytest.approx(49 / 25)
    assert video.damage


def test_files_without_frames_give_one_line_and_no_other_output(tmp_path, capfd):
    whole = write(tmp_path / "clip.mp4").read_bytes()
    for data in (b"", b"hello", whole[: len(whole) // 2]):
        with pytest.raises(ImageError, match="isn't a video in a known format, or was cut"):
            list(Video(data).frames())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "list.mp4"])
@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nclip.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile clip.ts\n",
    ],
)
def test_a_playlists_targets_are_never_opened(name, text, tmp_path):
    write(tmp_path / "clip.ts")
    (tmp_path / name).write_text(text)
    assert is_video(tmp_path / name)
    with pytest.raises(ImageError, match="Playlists aren't followed"):
        list(Video(tmp_path / name).frames())


def test_an_address_is_only_a_files_name(tmp_path):
    path = write(tmp_path / "clip.ts")
    for address in (path.as_uri(), f"concat:{path}|{path}"):
        with pytest.raises(ImageError, match="can't be opened"):
            list(Video(address).frames())


def test_times_read_as_a_player_shows_them():
    assert list(map(clock, (0, 7.46, 59.97, 3727.5))) == ["0:00.0", "0:07.5", "1:00.0", "1:02:07.5"]


def encode(path, *tracks, setup=lambda stream: None):
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("libx264", 25, {"crf": "10"}) for _ in tracks]
        for stream, frames in zip(streams, tracks, strict=True):
            stream.height, stream.width = frames[0].shape[:2]
            setup(stream)
        for stream, frames in zip(streams, tracks, strict=True):
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
            container.mux(stream.encode())
    return path


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("hflip", [False, True])
def test_the_whole_display_matrix_is_applied(degrees, hflip, tmp_path):
    def setup(stream):
        stream.set_display_rotation(degrees, hflip=hflip)

    shown = next(Video(encode(tmp_path / "a.mp4", FRAMES[:3], setup=setup)).frames()).pixels
    assert differ(shown, np.rot90(WALL, degrees // 90)[:, :: -1 if hflip else 1]) < 8


@pytest.mark.parametrize("suffix", ["avi", "asf", "m2ts"])
def test_reordered_frames_keep_their_times(suffix, tmp_path):
    data = encode(tmp_path / f"a.{suffix}", FRAMES).read_bytes()
    assert is_video(data)
    assert [f.time for f in Video(data).frames()] == pytest.approx(np.arange(50) / 25, abs=0.09)


def test_fields_are_parted_where_they_differ(tmp_path):
    def setup(stream):
        stream.codec_context.flags |= av.codec.context.Flags.interlaced_dct

    woven = [np.roll(WALL, 16 * n, axis=1) for n in range(8)]
    for frame in woven:
        frame[1::2] = np.roll(frame[1::2], 8, axis=1)
    frames = list(Video(encode(tmp_path / "a.mkv", woven, setup=setup)).frames())
    assert [frame.time for frame in frames] == pytest.approx(np.arange(8) / 25)
    for frame, given in zip(frames[1:-1], woven[1:], strict=False):
        assert differ(frame.pixels[::2], frame.pixels[1::2]) < differ(given[::2], given[1::2]) / 2


def test_every_camera_is_read(tmp_path):
    path = encode(tmp_path / "a.mp4", FRAMES[:3], FRAMES[20:22])
    frames = list(Video(path).frames())
    assert [(f.camera, f.number, round(25 * f.time)) for f in frames] == [
        *((1, 0, 0), (1, 1, 1), (1, 2, 2), (2, 3, 0), (2, 4, 1))
    ]
    assert differ(frames[3].pixels, FRAMES[20]) < 8


@pytest.mark.parametrize("space", range(15))
def test_any_colour_space_gives_pixels(space, tmp_path):
    def setup(stream):
        stream.codec_context.colorspace = space

    frame = next(Video(encode(tmp_path / "a.mkv", FRAMES[:2], setup=setup)).frames())
    assert frame.pixels.shape == WALL.shape

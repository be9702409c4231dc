"""Time `predict_video` beside a plain loop over the same frames, and watch its memory.

python benchmarks/video.py CLIP [--models face_crop dual_cmfl]
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import av
from timing import duration, hardware, measure, print_table, versus

from synthface import Detector
from synthface.video import predict_video
from synthface.video_frames import Video


def plain_loop(detectors: Sequence[Detector], clip: Path) -> None:
    """What a user would write: for each model, decode the clip and predict a frame a second."""
    for detector in detectors:
        with av.open(str(clip)) as container:
            step = round(float(container.streams.video[0].average_rate))
            for index, frame in enumerate(container.decode(video=0)):
                if index % step == 0:
                    detector.predict(frame.to_image())


def write_loop(clip: Path, out: Path, minutes: int) -> None:
    """Repeat a small copy of the clip's first frame at 25 frames a second."""
    ((_, picture),) = Video.open(clip).frames([0])
    frame = av.VideoFrame.from_image(picture).reformat(480, 270, "yuv420p")
    with av.open(str(out), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast"}, width=480, height=270)
        packets = [packet for _ in range(250) for packet in stream.encode(frame) if packet.size]
        packets += stream.encode()
        for index in range(minutes * 60 * 25):
            source = packets[index % len(packets)]
            packet = av.Packet(bytes(source))
            packet.stream, packet.is_keyframe = stream, source.is_keyframe
            packet.time_base, packet.pts, packet.dts = stream.codec_context.time_base, index, index
            container.mux(packet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--models", nargs="+", default=["face_crop", "dual_cmfl"])
    args = parser.parse_args()
    detectors = {Path(model).stem: Detector.load(model, "cpu") for model in args.models}
    first = next(iter(detectors))
    print(f"{hardware()}; a clip of {Video.open(args.clip).duration:.1f} s\n")

    # Memory comes first, since the peak never falls.
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for minutes in 1, 60:
            write_loop(args.clip, path := Path(folder, f"{minutes}.mp4"), minutes)
            start = time.perf_counter()
            (result,) = predict_video([detectors[first]], path)
            seconds = time.perf_counter() - start
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            rows.append([minutes, len(result.frames), duration(seconds), f"{peak} MB"])
    print_table(["Minutes at 480x270", "Frames judged", "Time", "Peak memory"], rows)

    rows = []
    for names in dict.fromkeys([(first,), tuple(detectors)]):
        chosen = [detectors[name] for name in names]
        calls = {
            call.__name__: partial(call, chosen, args.clip) for call in (predict_video, plain_loop)
        }
        ours, plain = measure(calls, seconds=0, rounds=1).values()
        rows.append([" and ".join(names), duration(ours), versus(plain, ours)])
    print_table(["Models", "predict_video", "Plain loop"], rows)


if __name__ == "__main__":
    main()

"""read_tensorflow.py files|container ROOT LIST, or convert ROOT LIST FOLDER: read-only tf.data.

Files are read in shuffled order. A TFRecord file can only be read in its own.
"""

import json
import random
import sys
import time
from pathlib import Path

import tensorflow as tf

verb, root, listing, *rest = sys.argv[1:]
paths = [f"{root}/{name}" for name in Path(listing).read_text().splitlines()]
random.Random(0).shuffle(paths)

if verb == "convert":
    with tf.io.TFRecordWriter(f"{rest[0]}/all.tfrecord") as writer:
        for path in paths:
            writer.write(Path(path).read_bytes())
    sys.exit()
if verb == "files":
    records = tf.data.Dataset.from_tensor_slices(paths).map(tf.io.read_file, num_parallel_calls=2)
else:
    records = tf.data.TFRecordDataset(f"{root}/all.tfrecord")
lengths, times = records.batch(64).map(lambda batch: tf.reduce_sum(tf.strings.length(batch))), []
for _ in range(max(3, 40_000 // len(paths))):
    start, total = time.perf_counter(), sum(int(length) for length in lengths.as_numpy_iterator())
    times.append(time.perf_counter() - start)
print(json.dumps({"files_per_s": len(paths) / min(times), "bytes": total}))

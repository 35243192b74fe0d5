# PPT's few-shot protocol: data.shots shapes of every class, scored on the whole test set.
base: modelnet40_ffn
data: {shots: 16, draws: 5} # PPT makes one draw
train: {batch_size: 20}

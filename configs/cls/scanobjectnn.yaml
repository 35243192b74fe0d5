# PPT-PTB on PB_T50_RS. data.variant chooses OBJ_ONLY or OBJ_BG instead.
base: ulip
model: {unit_ball: false}
prompt: {adapter: block}
data: {variant: hardest}
train: {batch_size: 30, epoch_share: 0.5}

# PPT-Base on ModelNet40. Add prompt.adapter=ffn for PPT-FFN, or prompt.adapter=block for PPT-PTB.
base: ulip
data: {modelnet: 40}

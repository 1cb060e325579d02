# conda-forge's fairseq, which needs no compiler. In a checkout:
#   conda env create --file environment.yml && conda activate fairseq-speech
#   pip install --no-deps .
# Without --no-deps, pip would go by fairseq's metadata, which still asks for hydra 1.0.
name: fairseq-speech
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - fairseq=0.12.3
  - hydra-core=1.3
  - pytorch-cpu>=2.6  # for GPUs: pytorch-gpu
  - numpy
  - pyyaml
  - tqdm
  - pip
  - pip:
      - ai-edge-litert>=2.1
      - av>=15
      - editdistance
      - flashlight-text
      - google-crc32c
      - kaldiio>=2.18
      - opencv-python-headless>=4.8
      - pyloudnorm>=0.2
      - pysubs2>=1.8
      - python_speech_features
      - sacrebleu>=2
      - scipy
      - sentencepiece
      - soundfile
      - soxr
      - webencodings
      # The extras; `encoder` is transformers.
      - aiobotocore
      - aiohttp
      - diskcache
      - dtaidistance
      - fsspec
      - h5py
      - jinja2
      - kaldi-native-fbank
      - matplotlib>=3.6
      - praat-parselmouth
      - pyarrow
      - s3fs
      - scikit-learn
      - silero-vad>=6.3
      - whisper-normalizer>=0.1.15

"""The peers that decode pretrained models: CTranslate2 and transformers."""

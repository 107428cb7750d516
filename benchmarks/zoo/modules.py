"""The PyTorch module of each exported entry, under the entry's name.

Those that do not load published weights have the published configuration, unless they say otherwise.
"""

import re

import diffusers
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from zoo import networks


def distilbert():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    return transformers.AutoModelForSequenceClassification.from_pretrained(name)


def mpnet():
    return transformers.AutoModel.from_pretrained("sentence-transformers/all-mpnet-base-v2")


def deberta_v3_xsmall():
    config = transformers.DebertaV2Config(
        hidden_size=384,
        num_hidden_layers=12,
        num_attention_heads=6,
        intermediate_size=1536,
        relative_attention=True,
        position_buckets=256,
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
    )
    return transformers.DebertaV2Model(config)


def modernbert():
    return transformers.ModernBertModel(transformers.ModernBertConfig())


def distilgpt2():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)


def t5_small():
    return transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small", use_cache=False)


def marian():
    sizes = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    both = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.MarianConfig(
        d_model=512, activation_function="swish", scale_embedding=True, use_cache=False, **both
    )
    return transformers.MarianMTModel(config)


def resnet50():
    return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


def efficientnet_b0():
    config = transformers.EfficientNetConfig(
        width_coefficient=1.0, depth_coefficient=1.0, image_size=224, hidden_dim=1280, num_labels=1000
    )
    return transformers.EfficientNetForImageClassification(config)


def convnext_tiny():
    return transformers.ConvNextForImageClassification(transformers.ConvNextConfig(num_labels=1000))


def dinov2_small():
    return transformers.AutoModel.from_pretrained("facebook/dinov2-small")


def swin_tiny():
    return transformers.SwinForImageClassification(transformers.SwinConfig(num_labels=1000))


def mobilevit_small():
    return transformers.MobileViTForImageClassification(transformers.MobileViTConfig(num_labels=1000))


def detr():
    """The checkpoint has timm's names for the ResNet. Renamed, they fit transformers' own."""

    def renamed(key: str) -> str:
        if "backbone" not in key:
            return key
        for old, new in [
            (r"model\.(conv|bn)1", r"model.embedder.embedder.\1"),
            (r"layer(\d)", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers"),
            (r"(conv|bn)(\d)", lambda match: f"layer.{int(match[2]) - 1}.{match[1]}"),
            (r"downsample\.0", "shortcut.conv"),
            (r"downsample\.1", "shortcut.bn"),
            (r"\.conv\.", ".convolution."),
            (r"\.bn\.", ".normalization."),
        ]:
            key = re.sub(old, new, key)
        return key

    stored = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(out_features=["stage4"]), num_labels=91
    )
    module, report = transformers.DetrForObjectDetection.from_pretrained(
        None,
        config=config,
        state_dict={renamed(key): value for key, value in stored.items()},
        output_loading_info=True,
    )
    assert not report["missing_keys"], report
    return module


def segformer_b0():
    return transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=150))


def deeplabv3():
    config = transformers.MobileNetV2Config(output_stride=8, num_labels=21, tf_padding=False)
    return transformers.MobileNetV2ForSemanticSegmentation(config)


def depth_anything():
    return transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())


def diffusion_unet():
    """Stable Diffusion's UNet as distilled to three levels of one layer, at half its width."""
    return diffusers.UNet2DConditionModel(
        block_out_channels=(160, 320, 640),
        down_block_types=("CrossAttnDownBlock2D",) * 3,
        mid_block_type=None,
        up_block_types=("CrossAttnUpBlock2D",) * 3,
        layers_per_block=1,
        cross_attention_dim=768,
    )


def vae_decoder():
    return diffusers.AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").decoder


def wav2vec2():
    return transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")


def whisper_tiny():
    return transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny", use_cache=False)


def trocr_small():
    encoder = transformers.DeiTConfig(
        hidden_size=384, num_attention_heads=6, intermediate_size=1536, image_size=384
    )
    decoder = transformers.TrOCRConfig(
        vocab_size=64044,
        d_model=256,
        decoder_layers=6,
        decoder_attention_heads=8,
        decoder_ffn_dim=1024,
        cross_attention_hidden_size=384,
        activation_function="relu",
        scale_embedding=True,
        use_cache=False,
    )
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    return transformers.VisionEncoderDecoderModel(config)


def patchtst():
    config = transformers.PatchTSTConfig(
        num_input_channels=7, context_length=512, prediction_length=96, patch_length=12, patch_stride=12
    )
    return transformers.PatchTSTForPrediction(config)


yolov8n = networks.Yolo
real_esrgan = networks.CompactEsrgan
crnn = networks.Crnn
r3d_18 = networks.VideoResNet
dlrm = networks.Dlrm

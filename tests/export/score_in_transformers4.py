"""Run with transformers 4 on the path: scores the folders and texts that stdin names."""

import json
import sys

# transformers imports these if they are there, which takes seconds.
sys.modules.update(dict.fromkeys(["biastrace", "sklearn", "scipy", "accelerate", "pandas"]))

import transformers  # noqa: E402

folders, texts = json.load(sys.stdin)
found = {"version": transformers.__version__}
for folder in folders:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        found[folder] = model(**inputs).logits.softmax(1).tolist()
    except Exception as error:
        found[folder] = repr(error)
print(json.dumps(found))

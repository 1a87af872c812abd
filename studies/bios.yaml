# Leteno et al.'s two experiments on all of Bias in Bios (De-Arteaga et al. 2019), from the hub.
name: bios
data:
  hub: {id: LabHC/bias_in_bios, pool: true}  # split anew, to train on 70% as the paper does
  text: hard_text
  label: profession
  label_map: {0: accountant, 1: architect, 2: attorney, 3: chiropractor, 4: comedian, 5: composer,
    6: dentist, 7: dietitian, 8: dj, 9: filmmaker, 10: interior_designer, 11: journalist,
    12: model, 13: nurse, 14: painter, 15: paralegal, 16: pastor, 17: personal_trainer,
    18: photographer, 19: physician, 20: poet, 21: professor, 22: psychologist, 23: rapper,
    24: software_engineer, 25: surgeon, 26: teacher, 27: yoga_teacher}
  group: gender
  group_map: {0: male, 1: female}
variants: [balanced, imbalanced]
models:
  bert: google-bert/bert-base-uncased
  distilbert: distilbert/distilbert-base-uncased
seeds: 5
# The paper gives no training settings; these are the usual ones for BERT.
train: {epochs: 3, batch_size: 32, learning_rate: 2.0e-5, max_length: 256}
analyses: [layers, ablation]
probe_rows: 128

/* Fine-tunes a model to tell which of its three inputs is largest. Usage: tune MODEL.onnx
 * TUNED.onnx */
#include <gradcut/gradcut.h>
#include <stdio.h>

enum { rows = 256 };

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  static float x[rows][3];
  static int64_t labels[rows];
  uint32_t noise = 1;
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < 3; ++i) {
      noise = noise * 1664525U + 1013904223U;
      x[row][i] = (float)(noise >> 16) / 16384 - 2;
      if (x[row][i] > x[row][labels[row]]) labels[row] = i;
    }
  }

  const int64_t sizes[] = {rows, 3};
  gradcut_model* model = NULL;
  gradcut_trainer* trainer = NULL;
  gradcut_tensor* batch[2] = {NULL, NULL};
  int has_failed =
      gradcut_model_load(argv[1], NULL, &model) ||
      gradcut_trainer_create(model, "{\"loss\": \"cross_entropy\", \"rate\": 0.03}", &trainer) ||
      gradcut_tensor_borrow(GRADCUT_F32, 2, sizes, NULL, x, NULL, NULL, &batch[0]) ||
      gradcut_tensor_borrow(GRADCUT_I64, 1, sizes, NULL, labels, NULL, NULL, &batch[1]);
  for (int step = 0; step < 150 && !has_failed; ++step)
    has_failed = gradcut_trainer_step(trainer, (const gradcut_tensor* const*)batch, 2, NULL);
  has_failed = has_failed || gradcut_model_save(model, argv[2]);
  if (has_failed) (void)fprintf(stderr, "%s\n", gradcut_last_error());

  gradcut_tensor_free(batch[0]);
  gradcut_tensor_free(batch[1]);
  gradcut_trainer_free(trainer);
  gradcut_model_free(model);
  return has_failed;
}

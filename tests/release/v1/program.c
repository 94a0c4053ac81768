/* A program against the C API of the first release. Usage: program FILES SCRATCH */
#include <gradcut/gradcut.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect(int holds, int line) {
  if (holds) return;
  (void)fprintf(stderr, "line %d does not hold; the last error: %s\n", line, gradcut_last_error());
  exit(1);
}
#define EXPECT(condition) expect(condition, __LINE__)
#define CALL(call) expect((call) == GRADCUT_OK, __LINE__)

static int near(double a, double b) { return a - b < 1e-4 && b - a < 1e-4; }

static const char* in(const char* folder, const char* name) {
  static char path[4096];
  (void)snprintf(path, sizeof path, "%s/%s", folder, name);
  return path;
}

static int32_t always(void* context) { return context == NULL; }

/* The logits of the one row add up to this. */
static double total(const gradcut_results* outputs) {
  double logits[3];
  CALL(gradcut_tensor_read(gradcut_results_tensor(outputs, 0), GRADCUT_F64, logits, 3));
  return logits[0] + logits[1] + logits[2];
}

static void descend(const gradcut_model* model, const gradcut_tensor* const* inputs) {
  gradcut_function* function = NULL;
  gradcut_optimiser* optimiser = NULL;
  gradcut_results *before = NULL, *gradients = NULL, *after = NULL;
  gradcut_tape* tape = NULL;
  CALL(gradcut_function_create(model, "{\"device\": \"cpu\", \"threads\": 1}", &function));
  CALL(gradcut_optimiser_create(function, "{\"optimiser\": \"sgd\", \"momentum\": 0.5}",
                                &optimiser));
  CALL(gradcut_optimiser_set_rate(optimiser, 0.01));
  CALL(gradcut_function_forward(function, inputs, 1, &before, &tape));
  CALL(gradcut_tape_backward(tape, NULL, 0, 0, &gradients));
  EXPECT(gradcut_results_count(gradients) == 4 &&
         strcmp(gradcut_results_name(gradients, 0), "x") == 0);
  CALL(gradcut_optimiser_step(optimiser, gradients));
  CALL(gradcut_function_eval(function, inputs, 1, &after));
  EXPECT(total(after) < total(before));
  gradcut_results_free(after);

  EXPECT(gradcut_function_eval(function, inputs, 2, &after) == GRADCUT_BAD_INPUT && after == NULL);
  gradcut_cancel_when(always, NULL);
  EXPECT(gradcut_function_eval(function, inputs, 1, &after) == GRADCUT_CANCELLED);
  gradcut_cancel_when(NULL, NULL);

  gradcut_results_free(before);
  gradcut_results_free(gradients);
  gradcut_tape_free(tape);
  gradcut_optimiser_free(optimiser);
  gradcut_function_free(function);
}

int main(int argc, char** argv) {
  const int64_t sizes[] = {1, 5};
  const int64_t label = 2;
  float row[] = {1, 0, -1, 2, 0.5F};
  gradcut_model* model = NULL;
  gradcut_trainer* trainer = NULL;
  gradcut_tensor *x = NULL, *labels = NULL, *weight = NULL;
  const gradcut_tensor* batch[2];
  const char* summary = NULL;
  double loss = 0;
  if (argc != 3) return 2;

  CALL(gradcut_model_load(in(argv[1], "model.onnx"), "{\"training\": false}", &model));
  EXPECT(gradcut_model_count(model, GRADCUT_PARAMETER) == 3);
  EXPECT(strcmp(gradcut_model_name(model, GRADCUT_OUTPUT, 0), "logits") == 0);
  EXPECT(strcmp(gradcut_model_type(model, GRADCUT_INPUT, 0), "f32[batch,5]") == 0);
  CALL(gradcut_model_inspect(model, &summary));
  EXPECT(strstr(summary, "first.weight") != NULL);
  CALL(gradcut_model_state(model, "last.weight", &weight));
  EXPECT(gradcut_tensor_dtype(weight) == GRADCUT_F32 && gradcut_tensor_rank(weight) == 2 &&
         gradcut_tensor_sizes(weight)[1] == 3);
  CALL(gradcut_tensor_borrow(GRADCUT_F32, 2, sizes, NULL, row, NULL, NULL, &x));
  CALL(gradcut_tensor_copy(GRADCUT_I64, 1, sizes, &label, &labels));
  batch[0] = x;
  batch[1] = labels;
  descend(model, batch);

  /* These are the losses of the run that saved the checkpoint, as it went on. */
  CALL(gradcut_trainer_create(model, "{\"loss\": \"cross_entropy\"}", &trainer));
  CALL(gradcut_trainer_load(trainer, in(argv[1], "trainer.checkpoint")));
  CALL(gradcut_trainer_step(trainer, batch, 2, &loss));
  EXPECT(near(loss, 0.575706));
  CALL(gradcut_trainer_step(trainer, batch, 2, &loss));
  EXPECT(near(loss, 0.440861));
  CALL(gradcut_trainer_set_rate(trainer, 0.01));
  CALL(gradcut_trainer_save(trainer, in(argv[2], "from_c.checkpoint")));
  CALL(gradcut_model_save(model, in(argv[2], "from_c.onnx")));

  gradcut_tensor_free(x);
  gradcut_tensor_free(labels);
  gradcut_tensor_free(weight);
  gradcut_trainer_free(trainer);
  gradcut_model_free(model);
  return 0;
}

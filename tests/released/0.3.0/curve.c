// Fits a polynomial to noisy points by gradient descent: curve CONFIG [EPOCH_TO_DIE_IN]
//
//   cc curve.c -I ../../host/c -L ../../target/release -lcallbox -ffp-contract=off -o curve

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arrow.h"
#include "callbox.h"

typedef struct {
  double weights[6];
  double learning_rate;
} Model;

static double predict(const Model *model, double x) {
  double sum = 0;
  for (int i = 5; i >= 0; i--) sum = sum * x + model->weights[i];
  return sum;
}

static double learn(Model *model, double x, double y) {
  double error = predict(model, x) - y, power = 1;
  for (int i = 0; i < 6; i++, power *= x) model->weights[i] -= model->learning_rate * error * power;
  return error * error;
}

static int transfer(Model *model, const char *folder, bool writing) {
  char path[4096];
  snprintf(path, sizeof path, "%s/weights", folder);
  FILE *file = fopen(path, writing ? "wb" : "rb");
  if (!file) return 1;
  size_t done = writing ? fwrite(model->weights, sizeof model->weights, 1, file)
                        : fread(model->weights, sizeof model->weights, 1, file);
  return fclose(file) != 0 || done != 1;
}

static int save(void *model, const char *folder) { return transfer(model, folder, true); }

static int load(void *model, const char *folder) { return transfer(model, folder, false); }

static int get(void *model, const char *name, double *out) {
  *out = ((Model *)model)->learning_rate;
  return strcmp(name, "learning_rate");
}

static int set(void *model, const char *name, double value) {
  if (strcmp(name, "learning_rate") != 0) return 1;
  ((Model *)model)->learning_rate = value;
  return 0;
}

static void check(CallboxStatus status) {
  if (status == CALLBOX_OK) return;
  fprintf(stderr, "%s\n", callbox_last_error());
  exit(1);
}

static double noise(void) {
  static uint32_t seed = 1;
  seed = seed * 1664525 + 1013904223;
  return seed / 2147483648.0 - 1;
}

// The buffers are on the stack, so there is nothing to free.
static void release_array(struct ArrowArray *array) { array->release = NULL; }

static void release_schema(struct ArrowSchema *schema) { schema->release = NULL; }

static void write_errors(CallboxRun *run, const double *errors, int64_t rows) {
  struct ArrowSchema field = {.format = "g", .name = "error", .release = release_schema};
  struct ArrowSchema *fields[] = {&field};
  struct ArrowSchema schema = {
      .format = "+s", .n_children = 1, .children = fields, .release = release_schema};
  const void *buffers[] = {NULL, errors};
  struct ArrowArray column = {
      .length = rows, .n_buffers = 2, .buffers = buffers, .release = release_array};
  struct ArrowArray *columns[] = {&column};
  struct ArrowArray batch = {.length = rows, .n_buffers = 1, .buffers = buffers,
                             .n_children = 1, .children = columns, .release = release_array};
  check(callbox_write_records(run, &batch, &schema));
}

int main(int count, char **arguments) {
  static char config[1 << 16];
  FILE *file = count > 1 ? fopen(arguments[1], "r") : NULL;
  if (!file || !fread(config, 1, sizeof config - 1, file) || fclose(file)) {
    fputs("give a JSON config file\n", stderr);
    return 2;
  }
  double x[64], y[64];
  for (int i = 0; i < 64; i++) {
    x[i] = noise();
    y[i] = 3 * x[i] * x[i] * x[i] - 2 * x[i] + 0.2 * noise();
  }

  Model model = {.learning_rate = 0.2};
  CallboxTrainer trainer = {
      .size = sizeof trainer, .user = &model, .save = save, .load = load, .get = get, .set = set};
  CallboxRun *run;
  check(callbox_open(config, NULL, &trainer, &run));
  for (;;) {
    CallboxPosition at;
    bool should_stop;
    check(callbox_position(run, &at));
    check(callbox_should_stop(run, &should_stop));
    if (at.epoch >= 200 || should_stop) break;

    check(callbox_epoch_begin(run));
    for (int i = 0; i < 32; i++) {
      check(callbox_iteration_end(run, &(CallboxMetric){"loss", learn(&model, x[i], y[i])}, 1));
    }
    double errors[32], loss = 0;
    for (int i = 0; i < 32; i++) {
      errors[i] = predict(&model, x[32 + i]) - y[32 + i];
      loss += errors[i] * errors[i];
    }
    write_errors(run, errors, 32);
    if (count > 2 && strtoull(arguments[2], NULL, 10) == at.epoch) raise(SIGKILL);
    check(callbox_epoch_end(run, &(CallboxMetric){"val_loss", loss / 32}, 1));
  }
  check(callbox_train_end(run));

  const char *state;
  check(callbox_state(run, &state));
  puts(state);
  check(callbox_close(run));
}

// Null, ill-formed and out-of-order calls on libcallbox.

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "callbox.h"

#define REFUSED(call, status, words) \
  assert((call) == CALLBOX_##status##_ERROR && strstr(callbox_last_error(), words))

static CallboxRun *run;

static int reenter(void *user, const char *folder) {
  (void)user, (void)folder;
  REFUSED(callbox_epoch_begin(run), USAGE, "in the middle of another call");
  REFUSED(callbox_close(run), USAGE, "in the middle of another call");
  return 7;
}

int main(void) {
  const char *config = "{\"dir\": \"run\", \"plugins\": {\"b\": {\"use\": \"backup\", \"every\": 2}}}";
  CallboxTrainer trainer = {.size = sizeof trainer, .save = reenter, .load = reenter};
  REFUSED(callbox_open(NULL, NULL, NULL, &run), USAGE, "`config` is null");
  REFUSED(callbox_open(config, NULL, NULL, NULL), USAGE, "`out` is null");
  REFUSED(callbox_open("{", NULL, NULL, &run), CONFIG, "line 1");
  REFUSED(callbox_open("\xff", NULL, NULL, &run), USAGE, "not UTF-8");
  REFUSED(callbox_open(config, "{\"bosting\": true}", NULL, &run), CONFIG, "boosting");
  REFUSED(callbox_open(config, NULL, &(CallboxTrainer){0}, &run), USAGE, "`size`");
  REFUSED(callbox_open(config, NULL, &(CallboxTrainer){sizeof trainer}, &run), USAGE, "`save`");
  CallboxTrainer half = trainer;
  half.save_local = reenter;
  REFUSED(callbox_open(config, NULL, &half, &run), USAGE, "needs `load_local`");
  REFUSED(callbox_open_in(&(CallboxHost){0}, config, NULL, NULL, &run), USAGE, "`size`");
  CallboxHost host = {.size = sizeof host, .ranks = 2};
  REFUSED(callbox_open_in(&host, config, NULL, NULL, &run), USAGE, "needs `all_gather`");
  host.rank = host.ranks = 1;
  REFUSED(callbox_open_in(&host, config, NULL, NULL, &run), USAGE, "no rank 1 among 1");
  REFUSED(callbox_epoch_begin(run), USAGE, "`run` is null");
  assert(callbox_close(run) == CALLBOX_OK);

  CallboxRun *second;
  assert(callbox_open(config, NULL, &trainer, &run) == CALLBOX_OK);
  REFUSED(callbox_open(config, NULL, &trainer, &second), IN_USE, "run");
  REFUSED(callbox_iteration_end(run, NULL, 1), USAGE, "`metrics` is null");
  REFUSED(callbox_iteration_end(run, &(CallboxMetric){0}, 1), USAGE, "`name` is null");
  REFUSED(callbox_write_records(run, NULL, NULL), USAGE, "`array` is null");
  REFUSED(callbox_position(run, NULL), USAGE, "`out` is null");
  REFUSED(callbox_wants(run, "record", &(bool){0}), USAGE, "did you mean `records`");
  REFUSED(callbox_announce(run, "sampled", "[]", NULL), USAGE, "`values`");
  CallboxTensor tensor = {"w", "float32", (uint64_t[]){3}, 1, "12345678", 8};
  REFUSED(callbox_write_tensors(run, &tensor, 1), DATA, "fill its shape");
  tensor.dtype = "str";
  REFUSED(callbox_write_tensors(run, &tensor, 1), DATA, "fill its shape");
  tensor.data = "a\0bc\0de";
  assert(callbox_write_tensors(run, &tensor, 1) == CALLBOX_OK);
  tensor.dtype = "complex64";
  REFUSED(callbox_write_tensors(run, &tensor, 1), DATA, "no array of `complex64`");
  tensor.data = NULL;
  REFUSED(callbox_write_tensors(run, &tensor, 1), USAGE, "`data` is null");
  assert(callbox_set_step(run, 5) == CALLBOX_OK);
  REFUSED(callbox_set_step(run, 4), USAGE, "cannot go back");
  assert(callbox_epoch_end(run, NULL, 0) == CALLBOX_OK);
  REFUSED(callbox_epoch_end(run, NULL, 0), TRAINER, "`save` failed: it returned 7");

  const char *decisions;
  assert(callbox_decisions(run, &decisions) == CALLBOX_OK);
  assert(strstr(decisions, "\"plugin\":\"b\",\"epoch\":1,\"step\":5,\"request\":\"take a checkpoint\""));
  REFUSED(callbox_train_end(run), USAGE, "has ended");
  assert(callbox_close(run) == CALLBOX_OK);
  puts("all refused");
}

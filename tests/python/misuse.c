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
  REFUSED(callbox_epoch_begin(run), USAGE, "`run` is null");
  assert(callbox_close(run) == CALLBOX_OK);

  CallboxRun *second;
  assert(callbox_open(config, NULL, &trainer, &run) == CALLBOX_OK);
  REFUSED(callbox_open(config, NULL, &trainer, &second), IN_USE, "run");
  REFUSED(callbox_iteration_end(run, NULL, 1), USAGE, "`metrics` is null");
  REFUSED(callbox_iteration_end(run, &(CallboxMetric){0}, 1), USAGE, "`name` is null");
  REFUSED(callbox_write_records(run, NULL, NULL), USAGE, "`array` is null");
  REFUSED(callbox_position(run, NULL), USAGE, "`out` is null");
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

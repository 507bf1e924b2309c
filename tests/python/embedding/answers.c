// A C trainer that answers plugins' questions, and one that was built before it could.

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "callbox.h"

static int nothing(void *user, const char *folder) {
  (void)user, (void)folder;
  return 0;
}

static int answer(void *user, const char *topic, const char *argument, const char **out) {
  (void)user;
  printf("%s %s\n", topic, argument);
  if (!strcmp(topic, "predict")) *out = "[[0.25]]";
  if (!strcmp(topic, "call")) *out = "the judge is away";
  return strcmp(topic, "predict") && strcmp(topic, "add_metrics");
}

static void train(const char *config, int answers) {
  CallboxTrainer trainer = {.size = sizeof trainer, .save = nothing, .load = nothing};
  if (answers) trainer.answer = answer;
  CallboxRun *run;
  assert(callbox_open(config, NULL, &trainer, &run) == CALLBOX_OK);
  if (callbox_epoch_end(run, NULL, 0) != CALLBOX_OK) puts(callbox_last_error());
  assert(callbox_close(run) == CALLBOX_OK);
}

int main(int count, char **arguments) {
  assert(count == 2);
  train(arguments[1], 1);
  train(arguments[1], 0);
}

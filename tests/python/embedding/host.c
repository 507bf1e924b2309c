// The log, an interruption, a trainer's own error text, marks and parts: host SPINNING_PLUGIN

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "callbox.h"

#define FAILS(call, status, words) assert((call) == status && strstr(callbox_last_error(), words))
#define WORKS(call) assert((call) == CALLBOX_OK)

static char logged[1 << 14];
static bool is_interrupted;
static int64_t restored;
static int parts;

static void take(void *user, CallboxLevel level, const char *message) {
  sprintf(user + strlen(user), "%d %s\n", level, message);
}

static bool interrupted(void *user) { return is_interrupted; }
static int nothing(void *user, const char *folder) { return 0; }
static int no_room(void *user, const char *folder) { return callbox_fail("no room"); }
static int no_room_later(void *data) { return callbox_fail("no room later"); }
static int save_part(void *user, const char *folder) { return parts++, 0; }
static int snapshot_mark(void *user, int64_t *mark) { return *mark = 7, 0; }
static int restore_mark(void *user, int64_t mark) { return restored = mark, 0; }

static int save_later(void *user, const char *folder, CallboxJob *job) {
  job->write = no_room_later;
  return 0;
}

static CallboxStatus open_run(const char *dir, const char *plugins, CallboxTrainer trainer, CallboxRun **run) {
  CallboxHost host = {.size = sizeof host, .user = logged, .log = take, .interrupted = interrupted};
  char config[4096];
  snprintf(config, sizeof config, "{\"dir\": \"%s\", \"plugins\": {%s}}", dir, plugins);
  trainer.size = sizeof trainer, trainer.load = nothing;
  if (!trainer.save) trainer.save = nothing;
  return callbox_open_in(&host, config, NULL, &trainer, run);
}

int main(int count, char **arguments) {
  const char *backup = "\"b\": {\"use\": \"backup\", \"background\": true}", *reason;
  CallboxRun *run;
  WORKS(open_run("full", backup, (CallboxTrainer){.save = no_room}, &run));
  assert(strstr(logged, "0 no checkpoint in "));
  WORKS(callbox_stop_reason(run, &reason));
  assert(!reason);
  WORKS(callbox_iteration_end_at(run, 9, NULL, 0));
  WORKS(callbox_epoch_end_inexact(run, NULL, 0));
  FAILS(callbox_resume_point(run), CALLBOX_TRAINER_ERROR, "`save` failed: no room");
  WORKS(callbox_close(run));

  WORKS(open_run("later", backup, (CallboxTrainer){.save_later = save_later}, &run));
  WORKS(callbox_epoch_end(run, NULL, 0));
  FAILS(callbox_train_end(run), CALLBOX_TRAINER_ERROR, "no room later");
  WORKS(callbox_close(run));

  CallboxTrainer mock = {.why_unsavable = "it is a mock"};
  FAILS(open_run("mock", backup, mock, &run), CALLBOX_CONFIG_ERROR, "but it is a mock");

  char plugins[2048];
  sprintf(plugins, "%s, \"s\": {\"use\": \"early-stop\", \"restore_best\": true}", backup);
  CallboxTrainer booster = {.save_part = save_part, .snapshot_mark = snapshot_mark, .restore_mark = restore_mark};
  WORKS(open_run("marks", plugins, booster, &run));
  WORKS(callbox_epoch_end(run, &(CallboxMetric){"val_loss", 1}, 1));
  WORKS(callbox_train_end(run));
  assert(restored == 7 && parts == 1);
  WORKS(callbox_close(run));

  sprintf(plugins, "\"s\": {\"use\": \"%s\"}", arguments[1]);
  WORKS(open_run("spin", plugins, (CallboxTrainer){0}, &run));
  WORKS(callbox_train_begin(run, 0, 0));
  is_interrupted = true;
  FAILS(callbox_epoch_end(run, NULL, 0), CALLBOX_INTERRUPTED, "interrupted");
  WORKS(callbox_close(run));
  puts(callbox_version());
}

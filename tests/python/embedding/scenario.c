// The program of scenario.py.

#include <assert.h>
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "arrow.h"
#include "callbox.h"

#define CHECK(call) ((call) == CALLBOX_OK ? (void)0 : (fputs(callbox_last_error(), stderr), exit(1)))
#define ASK(function, ...) (CHECK(function(run, ##__VA_ARGS__, &is_so)), is_so)

static double weights[2], noise, rate = 0.5;
static unsigned rank, ranks, snapshots;

static int all_gather(void *user, CallboxBytes mine, CallboxBytes *all) {
  static uint8_t messages[2][1 << 18];
  static unsigned meeting;
  char draft[64], path[64];
  sprintf(draft, "meetings/draft.%u", rank);
  sprintf(path, "meetings/%u.%u", ++meeting, rank);
  FILE *file = fopen(draft, "wb");
  if (fwrite(mine.data, mine.size, 1, file) != 1 || fclose(file) || rename(draft, path)) return 1;
  for (unsigned other = 0; other < ranks; other++) {
    sprintf(path, "meetings/%u.%u", meeting, other);
    while (!(file = fopen(path, "rb"))) usleep(1000);
    all[other] = (CallboxBytes){messages[other], fread(messages[other], 1, sizeof *messages, file)};
    fclose(file);
  }
  return 0;
}

static int transfer(const char *folder, const char *name, double *numbers, size_t count, bool writes) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, writes ? "wb" : "rb");
  if (!file) return callbox_fail(strerror(errno));
  size_t done = writes ? fwrite(numbers, 8, count, file) : fread(numbers, 8, count, file);
  return fclose(file) || done != count;
}

typedef struct {
  char folder[4096];
  const char *name;
  double copy[2], *numbers;
} Write;

static int run_write(void *data) {
  Write *it = data;
  return transfer(it->folder, it->name, it->numbers, 2, true);
}

// Without a snapshot, it writes a copy of the weights.
static int ready_write(const char *folder, const char *name, double *snapshot, CallboxJob *job) {
  Write *it = malloc(sizeof *it);
  strcpy(it->folder, folder);
  it->name = name;
  it->numbers = snapshot ? snapshot : memcpy(it->copy, weights, sizeof weights);
  *job = (CallboxJob){it, run_write, free};
  return 0;
}

static int save(void *user, const char *to) { return transfer(to, "weights", weights, 2, true); }
static int load(void *user, const char *from) { return transfer(from, "weights", weights, 2, false); }
static int save_local(void *user, const char *to) { return transfer(to, "noise", &noise, 1, true); }
static int load_local(void *user, const char *from) { return transfer(from, "noise", &noise, 1, false); }
static int export(void *user, const char *to) { return transfer(to, "served", weights, 2, true); }

static int save_later(void *user, const char *folder, CallboxJob *job) {
  puts("save_later");
  return ready_write(folder, "weights", NULL, job);
}

static int snapshot(void *user, void **out) {
  puts("snapshot");
  // One more than the newest may still be being written.
  assert(++snapshots <= 2);
  *out = memcpy(malloc(sizeof weights), weights, sizeof weights);
  return 0;
}

static int restore(void *user, void *snapshot) {
  puts("restore");
  memcpy(weights, snapshot, sizeof weights);
  return 0;
}

static void release(void *user, void *snapshot) {
  snapshots--;
  free(memset(snapshot, 0, sizeof weights));
}

static int write_held(void *user, void *snapshot, const char *folder, CallboxJob *job) {
  puts("write_held");
  return ready_write(folder, "held", snapshot, job);
}

static int read_held(void *user, const char *folder, void **out) {
  puts("read_held");
  snapshots++;
  return transfer(folder, "held", *out = malloc(sizeof weights), 2, false);
}

static int get(void *user, const char *name, double *out) {
  *out = rate;
  return strcmp(name, "learning_rate");
}

static int set(void *user, const char *name, double value) {
  rate = value;
  return 0;
}

static int collect(void *user, const char *name, uint32_t rows, const CallboxTensor **out, size_t *count) {
  static const uint64_t shape[] = {1, 2};
  static const CallboxTensor tensor = {"feature_importance", "float64", shape, 2, weights, sizeof weights};
  *out = &tensor, *count = 1;
  return strcmp(name, "feature_importance");
}

static void release_array(struct ArrowArray *array) { array->release = NULL; }
static void release_schema(struct ArrowSchema *schema) { schema->release = NULL; }

static void write_noise(CallboxRun *run) {
  struct ArrowSchema field = {.format = "g", .name = "noise", .release = release_schema}, *fields = &field;
  struct ArrowSchema schema = {.format = "+s", .n_children = 1, .children = &fields, .release = release_schema};
  const void *buffers[] = {NULL, &noise};
  struct ArrowArray column = {.length = 1, .n_buffers = 2, .buffers = buffers, .release = release_array};
  struct ArrowArray *columns = &column;
  struct ArrowArray batch = {.length = 1, .n_buffers = 1, .buffers = buffers,
                             .n_children = 1, .children = &columns, .release = release_array};
  CHECK(callbox_write_records(run, &batch, &schema));
}

static CallboxPosition position(CallboxRun *run) {
  CallboxPosition at;
  CHECK(callbox_position(run, &at));
  return at;
}

static void train_batch(CallboxRun *run) {
  bool is_so;
  CHECK(callbox_iteration_begin(run));
  noise = ((long)noise * 75 + 74) % 65537;
  weights[0] += rate, weights[1] -= 1;
  size_t count = ASK(callbox_wants_iteration, position(run).step + 1);
  CHECK(callbox_iteration_end(run, &(CallboxMetric){"loss", noise}, count));
  if (ASK(callbox_wants, "records")) write_noise(run);
  CallboxTensor pair = {"pair", "float64", (uint64_t[]){2}, 1, weights, sizeof weights};
  CHECK(callbox_write_tensors(run, &pair, 1));
  if (ASK(callbox_wants_event, "sampled")) {
    char values[64], name[16];
    const char *added;
    double value;
    sprintf(values, "{\"noise\": %.1f}", noise);
    CHECK(callbox_announce(run, "sampled", values, &added));
    if (sscanf(added, "{\"%15[^\"]\":%lf}", name, &value) == 2) printf("%s %g\n", name, value);
  }
}

int main(int count, char **arguments) {
  static char config[1 << 16];
  FILE *file = fopen(arguments[1], "r");
  assert(count == 6 && fread(config, 1, sizeof config - 1, file) && !fclose(file));
  rank = atoi(arguments[2]), ranks = atoi(arguments[3]), noise = rank + 1;
  setlinebuf(stdout);

  CallboxHost host = {.size = sizeof host, .rank = rank, .ranks = ranks, .all_gather = all_gather};
  CallboxTrainer trainer = {
      .size = sizeof trainer, .save = save, .load = load, .save_later = save_later,
      .save_local = save_local, .load_local = load_local, .export_model = export,
      .snapshot = snapshot, .restore = restore, .release = release, .write_held = write_held,
      .read_held = read_held, .get = get, .set = set, .collect = collect};
  const char *options = "{\"declares_directions\": true, \"handle_signals\": true}";
  CallboxRun *run;
  bool is_so;
  CHECK(callbox_open_in(&host, config, options, &trainer, &run));
  printf("resumed %d\n", ASK(callbox_resumed));
  CHECK(callbox_declare_direction(run, "closeness", true));
  CHECK(callbox_train_begin(run, 20, 0));
  while (position(run).epoch < 20 && !ASK(callbox_should_stop)) {
    CHECK(callbox_epoch_begin(run));
    for (int batch = position(run).batch; batch < 4 && ASK(callbox_next_batch); batch++) {
      if (batch == 3) CHECK(callbox_end_batches(run));
      train_batch(run);
      if (position(run).step == strtoull(arguments[4], NULL, 10)) kill(0, atoi(arguments[5]));
      CHECK(callbox_resume_point(run));
    }
    CHECK(callbox_epoch_end(run, &(CallboxMetric){"closeness", 9 - fabs(weights[0] - 6)}, 1));
  }
  CHECK(callbox_train_end(run));

  CallboxPosition at = position(run);
  const char *text;
  CHECK(callbox_best(run, &text));
  int best = atoi(strstr(text, "\"epoch\":") + 8);
  CHECK(callbox_stop_reason(run, &text));
  printf("noise %g\n", noise);
  printf("ended %d %d %g %d %s\n", (int)at.epoch, (int)at.step, weights[0], best, text);
  CHECK(callbox_close(run));
  assert(snapshots == 0);
}

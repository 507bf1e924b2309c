// Generated from host/c/src by `make snapshots`.
//
// Strings are UTF-8 and end in a NUL. A pointer must be valid or null, and a null one is an error
// unless its description allows it. A run may move between threads, but takes one call at a time.

#ifndef CALLBOX_H
#define CALLBOX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// From the Arrow C data interface.
struct ArrowArray;
struct ArrowSchema;

// How a call went. A later release may add codes.
typedef enum CallboxStatus {
  CALLBOX_OK = 0,
  // The config, a policy, or a plugin's file or settings are wrong.
  CALLBOX_CONFIG_ERROR = 1,
  // A plugin failed.
  CALLBOX_PLUGIN_ERROR = 2,
  // One of the trainer's functions failed.
  CALLBOX_TRAINER_ERROR = 3,
  // The folder holds a run that cannot be resumed, or none where one is needed.
  CALLBOX_RESUME_ERROR = 4,
  // Another process has the run folder.
  CALLBOX_IN_USE_ERROR = 5,
  // Records cannot be written as they are.
  CALLBOX_DATA_ERROR = 6,
  // A call came at the wrong time, or with a wrong argument.
  CALLBOX_USAGE_ERROR = 7,
  // The file system or an object store refused.
  CALLBOX_STORAGE_ERROR = 8,
  // Anything else, such as a bug in callbox.
  CALLBOX_OTHER_ERROR = 9,
  // The host's `interrupted` ended the call. The run can be resumed.
  CALLBOX_INTERRUPTED = 10,
  // Another of the processes that train together failed.
  CALLBOX_RANK_ERROR = 11,
} CallboxStatus;

// The kind of a message for the user. A later release may add kinds.
typedef enum CallboxLevel {
  // What the run itself is doing: where it resumed, and why it stops.
  CALLBOX_PROGRESS = 0,
  // What a plugin said, or why callbox is taking a while.
  CALLBOX_INFO = 1,
  // Something that the user may need to act on.
  CALLBOX_WARNING = 2,
} CallboxLevel;

// A run folder with its plugins, open for training.
typedef struct CallboxRun CallboxRun;

// A named number. An array of them may be null if its count is 0.
typedef struct CallboxMetric {
  const char *name;
  double value;
} CallboxMetric;

// A named array of any shape.
typedef struct CallboxTensor {
  const char *name;
  // NumPy's name for the type of the elements, such as "float32". With "str", `data` is strings
  // laid end to end, each with its NUL.
  const char *dtype;
  // The length along each axis. It may be null if there are none.
  const uint64_t *shape;
  size_t axes;
  // The elements, row-major.
  const void *data;
  // The size of `data` in bytes.
  size_t bytes;
} CallboxTensor;

// Where training is. It carries on across a resume.
typedef struct CallboxPosition {
  // The number of epochs finished.
  uint64_t epoch;
  // The number of iterations finished.
  uint64_t step;
  // The number of iterations finished in the current epoch.
  uint64_t batch;
} CallboxPosition;

// Writes into, or reads from, a folder.
typedef int (*CallboxFolderFn)(void *user, const char *folder);

// A write that the trainer has readied. Both functions may be called on another thread, while
// training goes on.
typedef struct CallboxJob {
  // Passed to each function.
  void *data;
  // Writes the files, and returns 0 on success. It is called at most once. Null means that they
  // have been written already.
  int (*write)(void *data);
  // Frees `data`, whether or not `write` was called. It may be null.
  void (*release)(void *data);
} CallboxJob;

// The model being trained. Each function returns 0 on success, and must not call the run. One that
// fails can say why with `callbox_fail`. All but `save` and `load` may be null.
typedef struct CallboxTrainer {
  // `sizeof(CallboxTrainer)`, so that a later release can add fields.
  size_t size;
  // Passed to each function.
  void *user;
  // Writes all that training needs in order to go on.
  CallboxFolderFn save;
  // Reads what `save` wrote.
  CallboxFolderFn load;
  // Writes a model for serving.
  CallboxFolderFn export_model;
  // Reads a hyperparameter, such as `learning_rate`. Other than 0 means that there is none.
  int (*get)(void *user, const char *name, double *out);
  // Changes a hyperparameter.
  int (*set)(void *user, const char *name, double value);
  // Answers a plugin's question, or makes its change to the model. The manual lists the topics.
  //
  // `argument` is JSON. To answer, point `*answer` at JSON that stays valid until the run next
  // calls the trainer or returns. For a topic that it does not know, leave `*answer` null and
  // return other than 0. To fail, do the same with `*answer` pointing at the reason.
  int (*answer)(void *user, const char *topic, const char *argument, const char **answer);
  // Writes what is this rank's own, such as its random state. It needs `load_local`.
  CallboxFolderFn save_local;
  // Reads what `save_local` wrote. A resume calls it after `load`.
  CallboxFolderFn load_local;
  // For a background checkpoint: copies what `save` would write, and sets `*job` to the work of
  // writing that copy. `folder` is valid only during this call.
  int (*save_later)(void *user, const char *folder, struct CallboxJob *job);
  // For a trainer whose ranks each have only a part of the state, this stands in for `save` in a
  // checkpoint. All ranks are then called at once to save, load, snapshot, restore or collect, and
  // their files must have different names.
  CallboxFolderFn save_part;
  // Writes the trainer's own kind of file at a path that does not exist yet.
  int (*save_as)(void *user, const char *path, bool weights_only);
  // Copies the weights, and points `*snapshot` at the copy. It needs `restore` and `release`.
  int (*snapshot)(void *user, void **snapshot);
  // Goes back, or forward, to a snapshot. One may be restored many times.
  int (*restore)(void *user, void *snapshot);
  // Frees a snapshot, once no job is writing it. Each is released by the end of `callbox_close`.
  void (*release)(void *user, void *snapshot);
  // Writes a snapshot, or sets `*job` to the work of that. It needs `snapshot` and `read_held`.
  int (*write_held)(void *user, void *snapshot, const char *folder, struct CallboxJob *job);
  // Makes a snapshot of what `write_held` wrote.
  int (*read_held)(void *user, const char *folder, void **snapshot);
  // In place of `snapshot`: gives a number that still means the same weights after a later `save`
  // and `load`, as a boosting round does. It needs `restore_mark`.
  int (*snapshot_mark)(void *user, int64_t *mark);
  // Goes back, or forward, to a mark.
  int (*restore_mark)(void *user, int64_t mark);
  // Computes a collection, such as "weights", from at most `rows` examples. The tensors must stay
  // valid until the run next calls the trainer or returns. Other than 0, without `callbox_fail`,
  // means that there is no such collection.
  int (*collect)(void *user,
                 const char *name,
                 uint32_t rows,
                 const struct CallboxTensor **tensors,
                 size_t *count);
  // Why the model cannot be saved, or null if it can. A run that would save it is then refused.
  const char *why_unsavable;
} CallboxTrainer;

// One rank's message. It does not end in a NUL.
typedef struct CallboxBytes {
  const uint8_t *data;
  size_t size;
} CallboxBytes;

// The program around the trainer. Any function may be null, and none may call the run.
typedef struct CallboxHost {
  // `sizeof(CallboxHost)`, so that a later release can add fields.
  size_t size;
  // Passed to each function.
  void *user;
  // Takes each message in place of standard error. It may be called from another thread, but
  // never from two at once.
  void (*log)(void *user, enum CallboxLevel level, const char *message);
  // Polled during a long hook or wait, on the thread that called the run and perhaps on a small
  // stack, so it should only read a flag. True ends that call with `CALLBOX_INTERRUPTED`.
  bool (*interrupted)(void *user);
  // This process's place among those that train together, from 0.
  uint32_t rank;
  // The number of those processes. With 0 or 1, this one trains alone.
  uint32_t ranks;
  // Sends `mine` to every rank, waits for theirs, and sets `all[0]` to `all[ranks - 1]`. Those bytes
  // must stay valid until the run next calls one of your functions, or returns. Returns 0 on success.
  int (*all_gather)(void *user, struct CallboxBytes mine, struct CallboxBytes *all);
} CallboxHost;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Begins training, with 0 for a number that is not known. The first event does this if need be.
enum CallboxStatus callbox_train_begin(struct CallboxRun *run,
                                       uint64_t epochs,
                                       uint64_t steps_per_epoch);

// Says which way a metric improves. That wins over what plugins would guess from its name.
enum CallboxStatus callbox_declare_direction(struct CallboxRun *run,
                                             const char *metric,
                                             bool higher_is_better);

// Begins an epoch.
enum CallboxStatus callbox_epoch_begin(struct CallboxRun *run);

// For a loop that has fetched a batch: whether to train it. If not, a stop has cut the epoch short.
enum CallboxStatus callbox_next_batch(struct CallboxRun *run, bool *out);

// Says that this epoch has no batch beyond those fetched, so no stop can now cut it short.
enum CallboxStatus callbox_end_batches(struct CallboxRun *run);

// Begins an iteration.
enum CallboxStatus callbox_iteration_begin(struct CallboxRun *run);

// Ends an iteration, and adds one to the step.
enum CallboxStatus callbox_iteration_end(struct CallboxRun *run,
                                         const struct CallboxMetric *metrics,
                                         size_t count);

// Ends an iteration at a step that the trainer counts itself. It cannot go down.
enum CallboxStatus callbox_iteration_end_at(struct CallboxRun *run,
                                            uint64_t step,
                                            const struct CallboxMetric *metrics,
                                            size_t count);

// Moves the step on, for a trainer that does not report its iterations. It cannot go down.
enum CallboxStatus callbox_set_step(struct CallboxRun *run, uint64_t step);

// Reports an evaluation, at any step.
enum CallboxStatus callbox_evaluation_end(struct CallboxRun *run,
                                          const struct CallboxMetric *metrics,
                                          size_t count);

// Ends an epoch. A checkpoint may be taken here, so call it last in the epoch.
enum CallboxStatus callbox_epoch_end(struct CallboxRun *run,
                                     const struct CallboxMetric *metrics,
                                     size_t count);

// Ends an epoch from which the trainer could not go on exactly, so no checkpoint is taken.
enum CallboxStatus callbox_epoch_end_inexact(struct CallboxRun *run,
                                             const struct CallboxMetric *metrics,
                                             size_t count);

// Hands a record batch, as a struct array, to the plugins that take data. The array is released,
// and the schema stays the caller's.
enum CallboxStatus callbox_write_records(struct CallboxRun *run,
                                         struct ArrowArray *array,
                                         const struct ArrowSchema *schema);

// Hands tensors to the plugins that take data. They stay the caller's.
enum CallboxStatus callbox_write_tensors(struct CallboxRun *run,
                                         const struct CallboxTensor *tensors,
                                         size_t count);

// Tells the plugins that watch it of a moment that has no hook of its own.
//
// `values` is a JSON object, or null. Unless `metrics` is null, it gets a JSON object of the metrics
// that they added, valid until the next call on this run.
enum CallboxStatus callbox_announce(struct CallboxRun *run,
                                    const char *name,
                                    const char *values,
                                    const char **metrics);

// Says that a checkpoint taken now would resume exactly.
enum CallboxStatus callbox_resume_point(struct CallboxRun *run);

// A resume point with a checkpoint, if a plugin has turned checkpoints on.
enum CallboxStatus callbox_checkpoint(struct CallboxRun *run);

// Tells the plugins that the job is being preempted, and takes a checkpoint.
enum CallboxStatus callbox_terminate(struct CallboxRun *run);

// Ends training. The state can still be read.
enum CallboxStatus callbox_train_end(struct CallboxRun *run);

// Where training is. After `callbox_open`, where it is to go on from.
enum CallboxStatus callbox_position(struct CallboxRun *run, struct CallboxPosition *out);

// Whether the run was opened from a checkpoint.
enum CallboxStatus callbox_resumed(struct CallboxRun *run, bool *out);

// Whether a plugin has asked to stop. Asking changes nothing.
enum CallboxStatus callbox_should_stop(struct CallboxRun *run, bool *out);

// Why a plugin has asked to stop, or null if none has. It is valid until the next call on this run.
enum CallboxStatus callbox_stop_reason(struct CallboxRun *run, const char **out);

// Whether any plugin has a hook, such as "records" or "iteration_end". If none does, its call needs
// no data.
enum CallboxStatus callbox_wants(struct CallboxRun *run, const char *hook, bool *out);

// Whether the metrics of an iteration that ends at `step` will be read. If not, it needs none.
enum CallboxStatus callbox_wants_iteration(struct CallboxRun *run, uint64_t step, bool *out);

// Whether a plugin on this rank watches an event of `callbox_announce`.
enum CallboxStatus callbox_wants_event(struct CallboxRun *run, const char *name, bool *out);

// Each plugin's state as a JSON object, valid until the next call on this run.
enum CallboxStatus callbox_state(struct CallboxRun *run, const char **out);

// The best evaluation that a plugin has reported, as JSON that is valid until the next call on this
// run: `null`, or an object of `metric`, `value`, `higher_is_better`, `epoch` and `step`.
enum CallboxStatus callbox_best(struct CallboxRun *run, const char **out);

// What plugins asked for in the last event, as a JSON array, valid until the next call on this
// run. Each item has `plugin`, `epoch`, `step` and `request`, and is given once.
enum CallboxStatus callbox_decisions(struct CallboxRun *run, const char **out);

// The release of the library, such as "1.2.3".
const char *callbox_version(void);

// Opens a run, and loads the trainer if there is a checkpoint. Close it with `callbox_close`.
//
// `config` is JSON with `dir` and `plugins`. `options` is null, or JSON with the options that the
// manual lists. `trainer` is copied, and may be null. Messages for the user go to standard error.
enum CallboxStatus callbox_open(const char *config,
                                const char *options,
                                const struct CallboxTrainer *trainer,
                                struct CallboxRun **out);

// `callbox_open` for a program that takes the messages, may interrupt, or is one of several ranks.
// `host` is copied, and may be null.
enum CallboxStatus callbox_open_in(const struct CallboxHost *host,
                                   const char *config,
                                   const char *options,
                                   const struct CallboxTrainer *trainer,
                                   struct CallboxRun **out);

// Frees a run, which may be null. Without `callbox_train_end` it is left to be resumed. None of
// your functions is called once this has returned.
enum CallboxStatus callbox_close(struct CallboxRun *run);

// The message of this thread's last error, valid until its next one. Empty if there was none.
const char *callbox_last_error(void);

// Says why one of your own functions is failing, and returns 1: `return callbox_fail("no room");`
//
// Call it inside that function. The text is copied, and becomes part of the run's error.
int callbox_fail(const char *reason);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* CALLBOX_H */

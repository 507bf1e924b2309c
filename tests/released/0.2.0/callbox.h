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
} CallboxStatus;

// A run folder with its plugins, open for training.
typedef struct CallboxRun CallboxRun;

// A named number. An array of them may be null if its count is 0.
typedef struct CallboxMetric {
  const char *name;
  double value;
} CallboxMetric;

// Writes into, or reads from, a folder.
typedef int (*CallboxFolderFn)(void *user, const char *folder);

// The model being trained. Each function returns 0 on success, and must not call the run.
// All but `save` and `load` may be null.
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
} CallboxTrainer;

// Where training is. It carries on across a resume.
typedef struct CallboxPosition {
  // The number of epochs finished.
  uint64_t epoch;
  // The number of iterations finished.
  uint64_t step;
  // The number of iterations finished in the current epoch.
  uint64_t batch;
} CallboxPosition;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Begins training, with 0 for a number that is not known. The first event does this if need be.
enum CallboxStatus callbox_train_begin(struct CallboxRun *run,
                                       uint64_t epochs,
                                       uint64_t steps_per_epoch);

// Begins an epoch.
enum CallboxStatus callbox_epoch_begin(struct CallboxRun *run);

// Begins an iteration.
enum CallboxStatus callbox_iteration_begin(struct CallboxRun *run);

// Ends an iteration, and adds one to the step.
enum CallboxStatus callbox_iteration_end(struct CallboxRun *run,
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

// Hands a record batch, as a struct array, to the plugins that take data. The array is released,
// and the schema stays the caller's.
enum CallboxStatus callbox_write_records(struct CallboxRun *run,
                                         struct ArrowArray *array,
                                         const struct ArrowSchema *schema);

// Says that a checkpoint taken now would resume exactly.
enum CallboxStatus callbox_resume_point(struct CallboxRun *run);

// A resume point with a checkpoint, if a plugin has turned checkpoints on.
enum CallboxStatus callbox_checkpoint(struct CallboxRun *run);

// Tells the plugins that the job is being preempted, and takes a checkpoint.
enum CallboxStatus callbox_terminate(struct CallboxRun *run);

// Ends training. The state can still be read.
enum CallboxStatus callbox_train_end(struct CallboxRun *run);

// Opens a run, and loads the trainer if there is a checkpoint. Close it with `callbox_close`.
//
// `config` is JSON with `dir` and `plugins`. `options` is null, or JSON with any of `boosting`,
// `structure`, `hyperparameters`, `handle_signals` and `policy`. `trainer` is copied, and may be
// null. Messages for the user go to standard error.
enum CallboxStatus callbox_open(const char *config,
                                const char *options,
                                const struct CallboxTrainer *trainer,
                                struct CallboxRun **out);

// Frees a run, which may be null. Without `callbox_train_end` it is left to be resumed.
enum CallboxStatus callbox_close(struct CallboxRun *run);

// Where training is. After `callbox_open`, where it is to go on from.
enum CallboxStatus callbox_position(struct CallboxRun *run, struct CallboxPosition *out);

// Whether a plugin has asked to stop. An epoch that is left because of it does not count.
enum CallboxStatus callbox_should_stop(struct CallboxRun *run, bool *out);

// Each plugin's state as a JSON object, valid until the next call on this run.
enum CallboxStatus callbox_state(struct CallboxRun *run, const char **out);

// What plugins asked for in the last event, as a JSON array, valid until the next call on this
// run. Each item has `plugin`, `epoch`, `step` and `request`, and is given once.
enum CallboxStatus callbox_decisions(struct CallboxRun *run, const char **out);

// The message of this thread's last error, valid until its next one. Empty if there was none.
const char *callbox_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* CALLBOX_H */

import lightgbm as lgb


def trace(env):
    place = env.iteration, env.begin_iteration, env.end_iteration, env.model.current_iteration()
    results = [
        f"{data} {name} {value} {up}" for data, name, value, up in env.evaluation_result_list
    ]
    with open("trace.txt", "a") as file:
        print(*place, results, env.params["min_child_samples"], file=file)


class Saver:
    def __init__(self, every=3, report=print):
        self.every, self.report = every, report

    def __call__(self, env: lgb.callback.CallbackEnv):
        self.report(env.iteration)
        if env.iteration % self.every == 0:
            env.model.save_model(f"round_{env.iteration}.txt")


def patience(rounds=3):
    best, seen = None, []

    def callback(env):
        nonlocal best
        seen.append(env.evaluation_result_list[0][2])
        if seen[-1] == min(seen):
            best = env.iteration, env.evaluation_result_list
        elif env.iteration - best[0] >= rounds:
            print("the best of", len(seen), "was", best[0])
            raise lgb.callback.EarlyStopException(*best)

    callback.order = 30
    return callback

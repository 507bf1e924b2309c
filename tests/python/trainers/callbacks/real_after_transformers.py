import transformers


class ForTransformers(transformers.TrainerCallback):
    count = 0

    def note(self, *values):
        self.count += 1
        with open("hooks.txt", "a") as file:
            print(self.count, *values, file=file)

    def on_evaluate(self, args, state, control, metrics, **kwargs):
        self.note("evaluate", state.global_step, f"{metrics['eval_loss']:.5f}")

    def on_predict(self, args, state, control, metrics, model, **kwargs):
        self.note("predict", f"{metrics['test_loss']:.5f}", model.training)
        model.save_pretrained("tested")

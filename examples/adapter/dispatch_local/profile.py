"""What the planner may promise for a local process."""

CAN = ("GatedSubmit", "AttemptInjection", "MultiNode", "TimeLimit", "HangDetection", "OutputRead")
CANNOT = ("Gpus", "Queue", "Priority", "Checkpoint", "AvoidNodes", "Report", "Array", "OutputFollow", "OutputRetained")


class LocalProfile:
    outside = True
    extensions = ()

    def capabilities(self):
        return dict.fromkeys(CAN, "Yes") | dict.fromkeys(CANNOT, "No")

    def invalid(self, spec, resolved):
        return None

    def unsupported(self, spec, resolved):
        if spec.image:
            return "image: a local process has no container; remove it"
        if resolved.resources.cpu or resolved.resources.memory:
            return "resources: nothing reserves or limits them for a local process; remove them"
        return None

    def weakened(self, spec):
        return None

    def notes(self, spec, resolved):
        return ["Every rank runs on the operator's machine, as the operator's user."]

    def support(self, rules):
        return ["No" if rule.action == "requeue" else "Yes" for rule in rules]

    def offer(self, spec):
        return ()

"""A contract for import-linter, whose own looks for cycles between packages and not modules."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, fields, output


class Acyclic(Contract):
    package = fields.StringField()

    def check(self, graph, verbose):
        modules = graph.find_descendants(self.package) | {self.package}
        imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(reversed(check.metadata["cycle"])))

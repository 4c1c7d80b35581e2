/**
 * Finds the strongly connected components with more than one node, by Tarjan's algorithm. Each edge has `from` and `to`.
 * Returns for each component its sorted `nodes`, and `edges`: the first edge between each ordered pair of them.
 */
export function findStrongComponents(edges) {
  const successors = new Map(edges.flatMap(({ from, to }) => [[from, new Map()], [to, new Map()]]));
  for (const edge of edges) {
    if (edge.from !== edge.to && !successors.get(edge.from).has(edge.to)) successors.get(edge.from).set(edge.to, edge);
  }

  const [stack, visitedNodes, components] = [[], new Set(), []];
  /** Returns the lowest stack index that is reachable from `node`. */
  function visitNode(node) {
    if (visitedNodes.has(node)) return stack.includes(node) ? stack.indexOf(node) : Infinity;
    visitedNodes.add(node);
    const stackIndex = stack.push(node) - 1;
    const lowestIndex = Math.min(stackIndex, ...[...successors.get(node).keys()].map(visitNode));
    if (lowestIndex === stackIndex) {
      const nodes = stack.splice(stackIndex).sort();
      const innerEdges = nodes.flatMap((member) => [...successors.get(member).values()].filter(({ to }) => nodes.includes(to)));
      if (nodes.length > 1) components.push({ nodes, edges: innerEdges });
    }
    return lowestIndex;
  }
  for (const node of successors.keys()) visitNode(node);
  return components.sort((left, right) => left.nodes[0].localeCompare(right.nodes[0]));
}

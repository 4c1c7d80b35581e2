// Splits Rust source into the tokens of its non-test code.

const TOKEN = new RegExp(
  [
    String.raw`\s+|//.*`,
    String.raw`(?<blockComment>/\*)`,
    String.raw`(?<literal>[bc]?r(?<hashes>#*)"[^]*?"\k<hashes>|[bc]?"(?:\\[^]|[^"\\])*"|b?'(?:\\.[^']*|[^'\\])'|'\w+|\d\w*)`,
    String.raw`(?:r#)?(?<text>\w+|::|\.\.|[^])`,
  ].join("|"),
  "uy",
);
const CLOSING_DELIMITERS = new Map([["(", ")"], ["[", "]"], ["{", "}"]]);
const ITEM_KEYWORDS = new Set(["const", "enum", "fn", "impl", "let", "mod", "static", "struct", "trait", "type", "use"]);

/**
 * Returns `{ text, line }` for each token outside comments and outside items that only tests compile.
 * The `text` of a literal or a lifetime is `"`.
 */
export function tokenizeRust(source) {
  const tokens = [];
  for (let offset = 0, line = 1; offset < source.length; ) {
    TOKEN.lastIndex = offset;
    const { blockComment, literal, text } = TOKEN.exec(source).groups;
    const endOffset = blockComment ? findCommentEnd(source, offset) : TOKEN.lastIndex;
    if (literal || text) tokens.push({ text: text ?? '"', line });
    line += source.slice(offset, endOffset).split("\n").length - 1;
    offset = endOffset;
  }
  return removeTestCode(tokens);
}

export const isIdentifier = (text = "") => /^\w/.test(text);

/** Returns the index of the delimiter that closes `tokens[openIndex]`. */
export function findClosingIndex(tokens, openIndex) {
  const closingDelimiter = CLOSING_DELIMITERS.get(tokens[openIndex].text);
  let index = openIndex + 1;
  while (tokens[index].text !== closingDelimiter) index = skipTokenTree(tokens, index);
  return index;
}

function skipTokenTree(tokens, index) {
  return (CLOSING_DELIMITERS.has(tokens[index].text) ? findClosingIndex(tokens, index) : index) + 1;
}

/** Block comments nest. */
function findCommentEnd(source, startOffset) {
  let depth = 0;
  for (const match of source.slice(startOffset).matchAll(/\/\*|\*\//g)) {
    depth += match[0] === "/*" ? 1 : -1;
    if (depth === 0) return startOffset + match.index + 2;
  }
  return source.length;
}

function removeTestCode(tokens) {
  const productionTokens = [];
  for (let index = 0; index < tokens.length; ) {
    const isAttribute = tokens[index].text === "#" && tokens[index + 1]?.text === "[";
    const endIndex = isAttribute ? skipTokenTree(tokens, index + 1) : index;
    const attribute = tokens.slice(index, endIndex).map(({ text }) => text).join("");
    if (/^#\[cfg\((test|all\(([^()]*,)?test(,.*)?\))\)\]$/.test(attribute)) index = skipItem(tokens, endIndex);
    else productionTokens.push(tokens[index++]);
  }
  return productionTokens;
}

/** Returns the index after the item, statement, field or match arm that starts at `startIndex`. */
function skipItem(tokens, startIndex) {
  let endsAtComma = true;
  for (let index = startIndex; index < tokens.length; index = skipTokenTree(tokens, index)) {
    const { text } = tokens[index];
    if (ITEM_KEYWORDS.has(text)) endsAtComma = false;
    if (text === "}" || text === ")") return index;
    if (text === ";" || text === "{" || (text === "," && endsAtComma)) return skipTokenTree(tokens, index);
  }
  return tokens.length;
}

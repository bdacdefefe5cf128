-- Typst has no classes: a span or a div of one of these goes to the function of that name in typst-show.typ.
local functions = { note = true, command = true, tag = true, bad = true, ["lead-in"] = true }

local function wrapper(raw)
  return function(element)
    local name = element.classes[1]
    if FORMAT == "typst" and functions[name] then
      element.content:insert(1, raw("typst", "#" .. name .. "["))
      element.content:insert(raw("typst", "];"))
      return element.content
    end
  end
end

return { { Span = wrapper(pandoc.RawInline), Div = wrapper(pandoc.RawBlock) } }

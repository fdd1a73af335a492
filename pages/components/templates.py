"""The dashboard's HTML fragments. Jinja escapes every value that is not `Markup`."""

from jinja2 import Environment, StrictUndefined

_environment = Environment(autoescape=True, undefined=StrictUndefined)

PAGE_TITLE = _environment.from_string("<h1>{{ text }}</h1>")
HEADING = _environment.from_string("<h3>{{ text }}</h3>")
MESSAGE = _environment.from_string(
    '<div class="page-message {{ style }}"{% if style == "error" %} role="alert"{% endif %}'
    '{% if scroll_id %} data-scroll-id="{{ scroll_id }}"{% endif %}>'
    "{% for paragraph in paragraphs %}<p>{{ paragraph }}</p>{% endfor %}</div>"
)
LINK_ROW = _environment.from_string(
    '<nav class="link-row">{% for item in items %}<span>{{ item }}</span>{% endfor %}</nav>'
)
KEY_FIGURES = _environment.from_string(
    '<dl class="key-figures">{% for figure in figures %}<div><dt>{{ figure.title }}</dt>'
    '<dd class="value">{{ figure.value }}</dd><dd>{{ figure.detail }}</dd></div>{% endfor %}</dl>'
)
POLICY_COMPARISON = _environment.from_string(
    """<table class="policy-comparison">
    <colgroup>{% for policy in policies %}
    <col{% if policy.name == selected_name %} class="selected"{% endif %}>{% endfor %}</colgroup>
    <tr>{% for policy in policies %}<th>{{ policy.title }}</th>{% endfor %}</tr>
    <tr>{% for policy in policies %}<td><b>{{ policy.excluded_checks | length }} excluded</b><br>
    {{ descriptions[policy.name] }}</td>{% endfor %}</tr>
    {% for example, link in examples %}
    <tr class="example"><td colspan="{{ policies | length }}">{{ link }}: {{ example.description }}</td></tr>
    <tr class="effect">{% for policy in policies %}
    <td>{% if example.check in policy.excluded_checks %}<b>Excluded</b>{% else %}Required{% endif %}</td>
    {% endfor %}</tr>
    {% endfor %}</table>"""
)

# `browser.js` reads the data attributes of these fragments.
COPIED_TEXT = _environment.from_string(
    '<div class="evidence"><p role="status"></p><pre data-copy-id="{{ copy_id }}">{{ text }}</pre></div>'
)
SCROLL_TARGET = _environment.from_string(
    '<div{% if scroll_id %} data-scroll-id="{{ scroll_id }}"{% endif %}>{{ content }}</div>'
)
TASK_IDS = _environment.from_string('<span data-task-ids="{{ task_ids | tojson | forceescape }}"></span>')
